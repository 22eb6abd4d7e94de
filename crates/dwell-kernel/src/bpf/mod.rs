//! The bpf module.
