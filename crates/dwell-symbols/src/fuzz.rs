//! Entry points for fuzzers: each runs one of our parsers, and lookups in the result, on any bytes.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use dwell_format::notes::{Note, kind};

use crate::jit::dump::JitDump;
use crate::jit::map::JitMap;
use crate::kallsyms::Kallsyms;
use crate::{
    AddressSpace, Binary, Library, Machine, MappedFile, Options, Registers, Source, Unwinder,
};

const ADDRESSES: [u64; 5] = [0, 0x1000, 0x7f00_0000_1000, 0xffff_ffff_8100_0000, u64::MAX];

pub fn jit_map(bytes: &[u8]) {
    let map = JitMap::parse(bytes.to_vec());
    for address in ADDRESSES {
        map.symbol(address);
    }
}

pub fn jit_dump(bytes: &[u8]) {
    let Ok(dump) = JitDump::parse(bytes) else { return };
    for address in ADDRESSES {
        dump.symbol(address, dump.version_at(address, 1000));
        dump.line(address, 0);
        dump.unwinding(address, 0).as_ref().map(crate::unwind::Tables::generated);
    }
}

pub fn kallsyms(bytes: &[u8]) {
    let kallsyms = Kallsyms::parse(bytes.to_vec(), Path::new(""));
    for symbols in kallsyms.modules.values().chain([&kallsyms.kernel]) {
        for address in ADDRESSES {
            symbols.find(address);
        }
    }
}

/// The memory of a Go program, from address 0.
pub fn go_table(image: &[u8]) {
    let Ok(table) = crate::go::Table::in_image(image) else { return };
    for address in table.code().into_iter().flatten().take(256).chain(ADDRESSES) {
        if let Some(function) = table.function_at(address) {
            let sizes = function.frame_sizes().count();
            std::hint::black_box((function.symbol(), function.source_at(address), sizes));
        }
    }
}

/// The payload of a note about a file, a JIT or a frame of a runtime.
pub fn note(payload: &[u8]) {
    let library = Library::new(Options::default());
    for kind in [kind::FILE, kind::JIT, kind::RUNTIME_FRAME] {
        library.observe_note(Note { kind, version: 1, payload });
    }
}

pub fn demangle(bytes: &[u8]) -> Arc<str> {
    crate::demangle::display_name(bytes)
}

/// Names, lines and unwinding at offsets all over an ELF file, whose bytes also serve as the stack.
pub fn elf(bytes: &[u8]) {
    struct Everywhere(Arc<Binary>, u64);
    impl AddressSpace for Everywhere {
        fn find(&self, address: u64) -> Option<(&Arc<Binary>, u64)> {
            Some((&self.0, address.checked_rem(self.1)?))
        }
    }

    let Ok(mut file) = tempfile::tempfile() else { return };
    if file.write_all(bytes).is_err() {
        return;
    }
    let library = Library::new(Options::default());
    let binary =
        library.binary(Source::Elf { path: PathBuf::new(), build_id: Vec::new(), inode: 0 });
    if let Ok(Some(copy)) = file.try_clone().and_then(MappedFile::read) {
        std::hint::black_box(copy.fingerprint);
    }
    binary.supply(file);
    let space = Everywhere(binary, bytes.len() as u64);
    let mut unwinder = Unwinder::default();
    for offset in (0..space.1).step_by(bytes.len() / 256 + 1) {
        space.0.symbol(offset, 0);
        space.0.source(offset);
        unwinder.skipped_caller(offset, offset, &space);
        for machine in [Machine::X86_64, Machine::Aarch64] {
            let registers = Registers::minimal(machine, offset, 0x1000, 0x1040);
            let stack = &bytes[..bytes.len().min(512)];
            unwinder.unwind(&registers, stack, &space, &mut Vec::new());
            unwinder.simple_rules(&space.0, offset..offset + 16, machine);
        }
    }
}
