//! Finding a BPF program that someone has loaded.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libbpf_rs::btf::types::Func;
use libbpf_rs::query::{ProgInfoIter, ProgramInfo};
use libbpf_rs::{Btf, Program};

use super::{Error, sys};
use crate::bpf;
use crate::system::Capability;

/// The kernel keeps this much of a program's name; the whole is in its BTF.
const KERNEL_NAME_LENGTH: usize = 15;

/// A program, which stays loaded for as long as this is held.
#[derive(Debug)]
pub struct LoadedProgram {
    pub id: u32,
    pub name: String,
    /// The name of its main function, where probes attach. Without BTF there is none.
    pub(super) function: Option<String>,
    fd: OwnedFd,
}

impl LoadedProgram {
    /// Finds a program by id, by name, or by a pinned path, which must contain a slash.
    pub fn find(wanted: &str) -> Result<Self, Error> {
        bpf::require("counting a BPF program (-b)", &[Capability::SysAdmin])?;
        if wanted.contains('/') {
            let action = format!("open a BPF program pinned at {wanted}");
            return Self::new(bpf::attempt(&action, || Program::fd_from_pinned_path(wanted))?);
        }
        let all: Vec<_> = ProgInfoIter::default().collect();
        let short_name = &wanted.as_bytes()[..wanted.len().min(KERNEL_NAME_LENGTH)];
        let mut found = Vec::new();
        for info in &all {
            let by_id = wanted.parse() == Ok(info.id);
            if by_id || (!wanted.is_empty() && info.name.as_encoded_bytes() == short_name) {
                let action = format!("open BPF program {}", info.id);
                let program = Self::new(bpf::attempt(&action, || Program::fd_from_id(info.id))?)?;
                let is_cut = wanted.len() > KERNEL_NAME_LENGTH;
                if by_id || !is_cut || program.function.as_ref().is_none_or(|name| name == wanted) {
                    found.push(program);
                }
            }
        }
        if found.len() > 1 {
            let ids: Vec<_> = found.iter().map(|program| program.id.to_string()).collect();
            return Err(Error::AmbiguousProgram { name: wanted.to_owned(), ids: ids.join(", ") });
        }
        found
            .pop()
            .ok_or_else(|| Error::NoProgram { wanted: wanted.to_owned(), loaded: list(&all) })
    }

    pub(super) fn new(fd: OwnedFd) -> Result<Self, Error> {
        let info = sys::program_info(fd.as_fd()).map_err(Error::io("inspect a BPF program"))?;
        let function = info.function_type.and_then(|type_id| {
            let btf = bpf::attempt("read BTF", || Btf::from_prog_id(info.id)).ok()?;
            let name = btf.type_by_id::<Func>(type_id.into())?.name()?;
            Some(name.to_string_lossy().into_owned())
        });
        let name = function.clone().unwrap_or(info.name);
        Ok(Self { id: info.id, name, function, fd })
    }
}

impl AsFd for LoadedProgram {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn list(programs: &[ProgramInfo]) -> String {
    if programs.is_empty() {
        return "none is loaded".to_owned();
    }
    let line = |info: &ProgramInfo| {
        format!("\n{:>8}  {:<15}  {:?}", info.id, info.name.to_string_lossy(), info.ty)
    };
    format!("these are loaded:{}", programs.iter().map(line).collect::<String>())
}
