// What dwell's BPF programs know of the kernel. Only the fields that they use are declared:
// libbpf finds each one's offset in the running kernel's BTF.
#pragma once

#include <linux/types.h>
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_tracing.h>

#include "integers.h"

enum cgroup_subsys_id { perf_event_cgrp_id };
enum maple_type { maple_leaf_64 = 1, maple_range_64, maple_arange_64 };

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

struct maple_tree {
    void *ma_root;
};

struct maple_range_64 {
    unsigned long pivot[1];
    void *slot[1];
};

struct maple_arange_64 {
    unsigned long pivot[1];
    void *slot[1];
};

struct mm_struct {
    struct maple_tree mm_mt;
    int mm_lock_seq;
    struct file *exe_file;
    unsigned long start_code;
    unsigned long end_code;
    unsigned long start_brk;
    unsigned long start_stack;
    unsigned long arg_start;
    unsigned long arg_end;
};

typedef struct seqcount {
    unsigned sequence;
} seqcount_t;

struct mm_struct___6_13 {
    seqcount_t mm_lock_seq;
};

struct vm_area_struct {
    unsigned long vm_start;
    unsigned long vm_end;
    struct mm_struct *vm_mm;
    unsigned long vm_flags;
    const void *vm_ops;
    unsigned long vm_pgoff;
    struct file *vm_file;
    void *vm_private_data;
};

struct timespec64 {
    s64 tv_sec;
    long tv_nsec;
};

struct super_block {
    u32 s_dev;
};

struct inode {
    u16 i_mode;
    struct super_block *i_sb;
    unsigned long i_ino;
    unsigned int i_nlink;
    s64 i_size;
    struct timespec64 i_ctime;
    u32 i_generation;
};

struct inode___6_6 {
    struct timespec64 __i_ctime;
};

struct inode___6_11 {
    s64 i_ctime_sec;
    u32 i_ctime_nsec;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct qstr d_name;
};

struct path {
    struct dentry *dentry;
};

struct file {
    struct path f_path;
    struct inode *f_inode;
    void *private_data;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct in6_addr {
    u8 in6_u[16];
};

struct sock_common {
    u32 skc_daddr;
    u16 skc_dport;
    u16 skc_num;
    u16 skc_family;
    struct in6_addr skc_v6_daddr;
};

struct socket {
    struct sock *sk;
};

struct perf_event {
    struct perf_event *parent;
    u64 id;
};

struct perf_sample_data {
    u64 addr;
    u64 period;
};

struct bpf_perf_event_data_kern {
    struct pt_regs *regs;
    struct perf_sample_data *data;
    struct perf_event *event;
};

typedef struct {
    unsigned long sig[1];
} sigset_t;

struct sigpending {
    sigset_t signal;
};

struct cfs_rq {
    int throttle_count;
};

struct thread_info {
    u32 cpu;
};

#if defined(__TARGET_ARCH_x86)
struct pt_regs {
    unsigned long r14, bp, dx, si, di, orig_ax, ip, cs, sp;
};

struct thread_struct {
    unsigned long sp;
    unsigned long fsbase;
};
#else
struct pt_regs {
    u64 regs[31];
    u64 sp, pc, pstate, orig_x0;
    s32 syscallno;
};

struct cpu_context {
    unsigned long sp;
};

struct thread_struct {
    struct cpu_context cpu_context;
    struct {
        unsigned long tp_value;
    } uw;
};
#endif

struct sched_entity {
    u64 sum_exec_runtime;
    struct cfs_rq *cfs_rq;
};

struct task_struct {
    struct thread_info thread_info;
    unsigned int __state;
    unsigned int flags;
    int pid;
    int tgid;
    struct task_struct *group_leader;
    struct task_struct *real_parent;
    struct files_struct *files;
    char comm[16];
    struct sigpending pending;
    u64 self_exec_id;
    unsigned long nvcsw, nivcsw;
    unsigned in_iowait : 1;
    unsigned int on_rq;
    struct css_set *cgroups;
    struct mm_struct *mm;
    struct pid *thread_pid;
    unsigned int on_cpu;
    struct sched_entity se;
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
