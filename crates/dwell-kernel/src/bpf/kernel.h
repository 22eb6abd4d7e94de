// What dwell's BPF programs know of the kernel. Only the fields that they use are declared:
// libbpf finds each one's offset in the running kernel's BTF.
#pragma once

#include <stdbool.h>
#include <linux/types.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_tracing.h>

typedef __u8 u8;
typedef __u16 u16;
typedef __u32 u32;
typedef __u64 u64;
typedef __s8 s8;
typedef __s16 s16;
typedef __s32 s32;
typedef __s64 s64;

enum cgroup_subsys_id { perf_event_cgrp_id };

// Read whole, as an element of an array: its layout has never changed.
struct upid {
    int nr;
    u64 ns;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct kernfs_node {
    u64 id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};

struct css_set {
    struct cgroup_subsys_state *subsys[1];
    struct cgroup *dfl_cgrp;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct mm_struct {
    unsigned long exec_vm;
    unsigned long end_code;
    unsigned long start_stack;
};

struct thread_info {
    u32 cpu;
};

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
    unsigned long bp, r10, dx, orig_ax, ip, cs, sp;
};

struct thread_struct {
    unsigned long fsbase;
};
#else
struct pt_regs {
    u64 regs[31];
    u64 sp, pc, pstate;
    s32 syscallno;
};

struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};
#endif

struct sched_entity {
    u64 sum_exec_runtime;
};

struct task_struct {
    struct thread_info thread_info;
    unsigned int __state;
    unsigned int flags;
    int pid;
    int tgid;
    struct task_struct *group_leader;
    struct css_set *cgroups;
    struct mm_struct *mm;
    struct pid *thread_pid;
    unsigned int on_cpu;
    struct sched_entity se;
    unsigned long nvcsw;
    unsigned long nivcsw;
    unsigned long sas_ss_sp;
    unsigned long sas_ss_size;
    struct thread_struct thread;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop
