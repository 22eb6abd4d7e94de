// Tells the walker which binary lies at an address, and what its rules are.
//
// The records of mappings reach user space too late to be relied on here, so the programs read the
// kernel's own tree of mappings. They take no lock: what they find is checked, and a failure only
// costs a copy. bpf_find_vma cannot serve, since it works once while interrupts are off.
#pragma once

#define VM_EXEC 0x4
#define PROT_EXEC 0x4
#define MAPLE_NODE_BYTES 256
#define MAX_MAPLE_DEPTH 8
#define GENERATION_SLOT_BITS 14
// The addresses of one region share a slot among a walker's mappings. A program is alone in a large
// region, while libraries lie close together.
#define LARGE_REGION_SHIFT 28
#define SMALL_REGION_SHIFT 19
#define RECENT_RULE_BITS 13
// A flag that newer kernels keep in the nanoseconds of a change time.
#define I_CTIME_QUERIED (1U << 31)

const volatile u32 page_shift;

// From the hash of a file to the number that user space has given its binary.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 16384);
    __type(key, u64);
    __type(value, u32);
} binaries SEC(".maps");

// From the hash of a copy of a binary's text to the amount by which its addresses exceed its offsets.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __type(key, u64);
    __type(value, u64);
} moved_texts SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 32768);
    __type(key, struct chunk_key);
    __type(value, struct chunk);
} chunks SEC(".maps");

// The rules of single addresses, which are much quicker to find here. A rule never changes, and
// `check` is its key xor itself, so a slot that two CPUs write at once merely matches nothing.
struct recent_rule {
    u64 check;
    u64 rule;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1 << RECENT_RULE_BITS);
    __type(key, u32);
    __type(value, struct recent_rule);
} recent_rules SEC(".maps");

// For kernels that do not count the changes to an address space themselves. Spaces that share a
// slot merely look their mappings up more often.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1 << GENERATION_SLOT_BITS);
    __type(key, u32);
    __type(value, u32);
} generations SEC(".maps");

static __always_inline u32 *generation_slot(struct task_struct *task) {
    u32 index = mix((u64)BPF_CORE_READ(task, mm)) >> (64 - GENERATION_SLOT_BITS);
    return bpf_map_lookup_elem(&generations, &index);
}

static __always_inline u32 generation_of(struct task_struct *task) {
    struct mm_struct *mm = task->mm;
    struct mm_struct___6_13 *newer = (void *)mm;
    if (bpf_core_field_exists(newer->mm_lock_seq)) return newer->mm_lock_seq.sequence;
    if (bpf_core_field_exists(mm->mm_lock_seq)) return mm->mm_lock_seq;
    u32 *slot = generation_slot(task);
    return slot ? *slot : 0;
}

// Code that goes away leaves no frames, so only a call that may bring new code matters.
static __always_inline void notice_remapping(struct pt_regs *regs) {
    long number = syscall_number(regs);
    bool sets_protection = number == SYSCALL_MMAP || number == SYSCALL_MPROTECT || number == SYSCALL_PKEY_MPROTECT;
    if (sets_protection ? !(third_argument(regs) & PROT_EXEC) : number != SYSCALL_MREMAP && number != SYSCALL_SHMAT) return;
    u32 *slot = generation_slot(bpf_get_current_task_btf());
    if (slot) __sync_fetch_and_add(slot, 1);
}

// Stands for a process from one exec to the next.
static __always_inline u64 image_of(struct task_struct *task) {
    return mix(task->self_exec_id << 32 ^ task->tgid);
}

// Stands for a process's mappings as they are now, and for this epoch.
static __always_inline u64 space_of(struct task_struct *task) {
    return mix(image_of(task) ^ (u64)epoch << 32 ^ generation_of(task));
}

struct descent {
    struct walker *walker;
    u64 address;
};

// The walker's window holds the node that is being searched, and after it the search's state.
struct tree_search {
    u64 node[MAPLE_NODE_BYTES / 8];
    u64 entry;
    u64 is_found;
};

// Goes down one level of a maple tree. A callback of bpf_loop.
static long descend(u64 level, struct descent *descent) {
    struct tree_search *search = (void *)descent->walker->window;
    u64 type = search->entry >> 3 & 0xf;
    if (bpf_probe_read_kernel(search->node, MAPLE_NODE_BYTES, (void *)(search->entry & -MAPLE_NODE_BYTES))) return 1;
    // Both kinds of node hold a parent, the last address of each slot but the final one, and the slots.
    u64 slots_at = type == bpf_core_enum_value(enum maple_type, maple_arange_64)
                       ? bpf_core_field_offset(struct maple_arange_64, slot) / 8
                       : bpf_core_field_offset(struct maple_range_64, slot) / 8;
    u64 slot = 0;
    for (; slot + 1 < slots_at && slot < MAPLE_NODE_BYTES / 16; slot++) {
        u64 last = search->node[slot + 1];
        if (last >= descent->address || (!last && slot)) break;
    }
    search->entry = search->node[(slots_at + slot) & (MAPLE_NODE_BYTES / 8 - 1)];
    search->is_found = type == bpf_core_enum_value(enum maple_type, maple_leaf_64);
    return search->is_found;
}

static __always_inline u64 change_time(struct inode *inode) {
    struct inode___6_11 *newest = (void *)inode;
    struct inode___6_6 *newer = (void *)inode;
    if (bpf_core_field_exists(newest->i_ctime_sec))
        return BPF_CORE_READ(newest, i_ctime_sec) << 30 ^ (BPF_CORE_READ(newest, i_ctime_nsec) & ~I_CTIME_QUERIED);
    if (bpf_core_field_exists(newer->__i_ctime))
        return BPF_CORE_READ(newer, __i_ctime.tv_sec) << 30 ^ BPF_CORE_READ(newer, __i_ctime.tv_nsec);
    return BPF_CORE_READ(inode, i_ctime.tv_sec) << 30 ^ BPF_CORE_READ(inode, i_ctime.tv_nsec);
}

// A file that is rewritten in place gets another hash.
static __always_inline u64 hash_inode(struct inode *inode) {
    u64 hash = mix((u64)BPF_CORE_READ(inode, i_sb, s_dev) << 32 | BPF_CORE_READ(inode, i_generation));
    hash = mix(hash ^ BPF_CORE_READ(inode, i_ino));
    hash = mix(hash ^ BPF_CORE_READ(inode, i_size));
    return mix(hash ^ change_time(inode));
}

// The vDSO has no file, but a fixed descriptor.
static __always_inline u64 hash_file(struct vm_area_struct *area) {
    struct inode *inode = BPF_CORE_READ(area, vm_file, f_inode);
    if (inode) return hash_inode(inode);
    return BPF_CORE_READ(area, vm_ops) ? mix((u64)BPF_CORE_READ(area, vm_private_data)) : 0;
}

static __always_inline struct vm_area_struct *search_tree(struct walker *walker, struct mm_struct *mm, u64 address) {
    struct tree_search *search = (void *)walker->window;
    struct descent descent = {walker, address};
    walker->window_length = 0;
    search->entry = (u64)BPF_CORE_READ(mm, mm_mt.ma_root);
    search->is_found = false;
    bpf_loop(MAX_MAPLE_DEPTH, descend, &descent, 0);
    return (void *)search->entry;
}

// Code that no named file backs may be a copy of a binary's text, if it lies within the program's
// or runs into the middle of a file. Then this gives it a hash, so that user space is asked; else 0.
static __always_inline u64 hash_moved_text(struct walker *walker, struct mm_struct *mm, struct inode *own_inode) {
    struct mapping *mapping = &walker->mapping;
    u64 anchor = BPF_CORE_READ(mm, start_code);
    struct inode *inode = BPF_CORE_READ(mm, exe_file, f_inode);
    if (mapping->end <= anchor || mapping->start >= BPF_CORE_READ(mm, end_code)) {
        struct vm_area_struct *next = search_tree(walker, mm, mapping->end);
        if (!next || BPF_CORE_READ(next, vm_start) != mapping->end) return 0;
        anchor = mapping->end * !!BPF_CORE_READ(next, vm_pgoff);
        inode = BPF_CORE_READ(next, vm_file, f_inode);
    }
    if (!anchor || !inode || inode == own_inode) return 0;
    return mix(mix(hash_inode(inode) ^ anchor) ^ mapping->start);
}

// It is global so that the verifier goes through it once, and not at each turn of a walk.
__noinline int read_mapping(struct walker *walker, u64 mm_address, u64 address) {
    if (!walker) return false;
    struct mm_struct *mm = (void *)mm_address;
    struct tree_search *search = (void *)walker->window;
    struct mapping *mapping = &walker->mapping;
    struct vm_area_struct *area = search_tree(walker, mm, address);
    if (search->is_found && !area) return false;

    u64 start = BPF_CORE_READ(area, vm_start), end = BPF_CORE_READ(area, vm_end);
    bool is_right = search->is_found && BPF_CORE_READ(area, vm_mm) == mm && address >= start && address < end;
    *mapping = (struct mapping){.start = address, .end = address + 1, .binary = BINARY_UNKNOWN};
    // Memory that is not executable now may be a JIT's code that is being patched: user space knows.
    if (!is_right || !(BPF_CORE_READ(area, vm_flags) & VM_EXEC)) return true;
    mapping->start = start;
    mapping->end = end;
    mapping->bias = start - (BPF_CORE_READ(area, vm_pgoff) << page_shift);
    mapping->file = hash_file(area);
    struct inode *inode = BPF_CORE_READ(area, vm_file, f_inode);
    bool is_unnamed = inode ? !BPF_CORE_READ(inode, i_nlink) : !mapping->file;
    u64 moved = is_unnamed ? hash_moved_text(walker, mm, inode) : 0;
    // Linux 6.1 takes no key from an argument's memory.
    u64 file = mapping->file = moved ? moved : mapping->file;
    u32 *binary = bpf_map_lookup_elem(&binaries, &file);
    mapping->binary = !mapping->file ? BINARY_JIT : binary ? *binary : BINARY_UNKNOWN;
    if (moved && mapping->binary != BINARY_JIT) {
        u64 *bias = bpf_map_lookup_elem(&moved_texts, &file);
        mapping->bias = bias ? *bias : 0;
        if (!bias) mapping->binary = BINARY_UNKNOWN;
    }
    mapping->space = walker->space;
    return true;
}

static __always_inline struct mapping *mapping_slot(struct walker *walker, u64 region) {
    return &walker->mappings[mix(walker->space ^ region) >> (64 - MAPPING_SLOT_BITS)];
}

static __always_inline bool recall_mapping(struct walker *walker, struct mapping *known, u64 address) {
    if (known->space != walker->space || address - known->start >= known->end - known->start) return false;
    walker->mapping = *known;
    return true;
}

static __always_inline bool find_mapping(struct walker *walker, u64 address) {
    if (frame_pointers_only) {
        walker->mapping = (struct mapping){.end = -1, .binary = BINARY_JIT};
        return true;
    }
    struct mapping *first = mapping_slot(walker, address >> LARGE_REGION_SHIFT);
    struct mapping *second = mapping_slot(walker, ~address >> SMALL_REGION_SHIFT);
    if (recall_mapping(walker, first, address) || recall_mapping(walker, second, address)) return true;
    struct task_struct *task = bpf_get_current_task_btf();
    if (!read_mapping(walker, (u64)BPF_CORE_READ(task, mm), address)) return false;
    if (walker->mapping.binary == BINARY_UNKNOWN) return true;
    if (first->space == walker->space)
        *second = walker->mapping;
    else
        *first = walker->mapping;
    return true;
}

static __always_inline bool find_loaded_rule(struct walker *walker, u64 offset) {
    u64 tag = mix((u64)walker->mapping.binary << 32 ^ offset);
    u32 index = tag >> (64 - RECENT_RULE_BITS);
    struct recent_rule *recent = bpf_map_lookup_elem(&recent_rules, &index);
    if (!recent) return false;
    u64 word = *(volatile u64 *)&recent->rule;
    if ((recent->check ^ word) == tag) {
        __builtin_memcpy(&walker->last_rule, &word, sizeof word);
        return true;
    }
    struct chunk_key key = {walker->mapping.binary, offset / CHUNK_BYTES};
    struct chunk *chunk = bpf_map_lookup_elem(&chunks, &key);
    if (!chunk) return false;
    struct rule found = walker->last_rule = rule_in(chunk, offset);
    __builtin_memcpy(&word, &found, sizeof word);
    *recent = (struct recent_rule){tag ^ word, word};
    return true;
}
