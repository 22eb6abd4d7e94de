//! The BPF calls that libbpf-rs does not wrap for a bare descriptor.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use dwell_format::text::{printable, until_nul};
use libbpf_rs::libbpf_sys as bpf;

pub struct ProgramInfo {
    pub id: u32,
    pub name: String,
    /// The BTF type of its main function, if it has BTF.
    pub function_type: Option<u32>,
    pub runs: u64,
    pub run_time: u64,
}

pub fn program_info(program: BorrowedFd) -> io::Result<ProgramInfo> {
    let mut function = bpf::bpf_func_info::default();
    let mut info = bpf::bpf_prog_info {
        nr_func_info: 1,
        func_info_rec_size: size_of_val(&function) as u32,
        func_info: &raw mut function as u64,
        ..Default::default()
    };
    let mut size = size_of_val(&info) as u32;
    // SAFETY: the kernel writes at most `size` bytes to `info` and one record to `function`.
    check(unsafe { bpf::bpf_prog_get_info_by_fd(program.as_raw_fd(), &mut info, &mut size) })?;
    Ok(ProgramInfo {
        id: info.id,
        name: printable(until_nul(&info.name.map(|byte| byte as u8))).into_owned(),
        function_type: Some(function.type_id).filter(|&id| id != 0),
        runs: info.run_cnt,
        run_time: info.run_time_ns,
    })
}

/// Makes the kernel time every BPF program for as long as the descriptor is open.
pub fn enable_statistics() -> io::Result<OwnedFd> {
    // SAFETY: the call takes a plain number.
    let fd = check(unsafe { bpf::bpf_enable_stats(bpf::BPF_STATS_RUN_TIME) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Runs a raw tracepoint program once: on `cpu`, interrupting its task, or else in this thread.
pub fn run_once(program: BorrowedFd, cpu: Option<u32>) -> io::Result<()> {
    let mut options = bpf::bpf_test_run_opts {
        sz: size_of::<bpf::bpf_test_run_opts>() as _,
        flags: if cpu.is_some() { bpf::BPF_F_TEST_RUN_ON_CPU } else { 0 },
        cpu: cpu.unwrap_or(0),
        ..Default::default()
    };
    // SAFETY: `options` states its own size, holds no pointers and outlives the call.
    check(unsafe { bpf::bpf_prog_test_run_opts(program.as_raw_fd(), &mut options) }).map(drop)
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}
