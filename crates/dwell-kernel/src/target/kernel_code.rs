//! Where the running kernel keeps its code. Addresses that are hidden from us read as zero.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;

use libbpf_rs::btf::{Btf, BtfType};
use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions, ProgramInfo};

/// A named stretch of kernel code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Code {
    pub name: String,
    pub addresses: Range<u64>,
}

/// The kernel's own text, named after the symbol at its start.
pub fn text() -> Option<Code> {
    // The kernel formats this file as it is read, and these symbols come early.
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    let (start, name) = lines.into_iter().find_map(|line| {
        let (address, rest) = line.split_once(' ')?;
        let name = rest.get(2..).filter(|name| matches!(*name, "_text" | "_stext"))?;
        Some((u64::from_str_radix(address, 16).ok()?, name.to_owned()))
    })?;
    let size = fs::read_to_string("/proc/iomem").ok().and_then(|iomem| text_size(&iomem));
    let end = size.and_then(|size| start.checked_add(size)).unwrap_or(u64::MAX);
    (start != 0).then_some(Code { name, addresses: start..end })
}

/// Spares us the rest of kallsyms, which takes the kernel 50 ms to print.
fn text_size(iomem: &str) -> Option<u64> {
    const ALIGNMENT: u64 = 2 << 20;
    let range = iomem.lines().find_map(|line| line.trim().strip_suffix(" : Kernel code"))?;
    let (first, last) = range.split_once('-')?;
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let size = hex(last)?.checked_sub(hex(first)?)?;
    (size > 0).then(|| size.next_multiple_of(ALIGNMENT))
}

pub fn modules() -> Vec<Code> {
    parse_modules(&fs::read_to_string("/proc/modules").unwrap_or_default())
}

fn parse_modules(list: &str) -> Vec<Code> {
    let parse = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let start = u64::from_str_radix(words.get(5)?.strip_prefix("0x")?, 16).ok()?;
        let end = start.checked_add(words[1].parse().ok()?)?;
        (start != 0).then(|| Code { name: words[0].to_owned(), addresses: start..end })
    };
    let mut modules: Vec<_> = list.lines().filter_map(parse).collect();
    modules.sort_by_key(|module| module.addresses.start);
    // The size includes data that newer kernels place elsewhere.
    for index in 1..modules.len() {
        let next = modules[index].addresses.start;
        let end = &mut modules[index - 1].addresses.end;
        *end = next.min(*end);
    }
    modules
}

/// The compiled functions of the loaded BPF programs, named as in kallsyms.
pub fn bpf_functions() -> Vec<Code> {
    let options = ProgInfoQueryOptions::default()
        .include_jited_ksyms(true)
        .include_jited_func_lens(true)
        .include_prog_tags(true)
        .include_func_info(true);
    ProgInfoIter::with_query_opts(options).flat_map(|program| functions_of(&program)).collect()
}

fn functions_of(program: &ProgramInfo) -> Vec<Code> {
    let types = (program.btf_id != 0).then(|| Btf::from_prog_id(program.id).ok()).flatten();
    let declared_name = |index: usize| {
        let id = program.func_info.get(index)?.type_id;
        types.as_ref()?.type_by_id::<BtfType>(id.into())?.name()
    };
    let places = program.jited_ksyms.iter().zip(&program.jited_func_lens).enumerate();
    let functions =
        places.filter(|(_, (start, _))| !start.is_null()).map(|(index, (&start, &size))| {
            let tag = u64::from_be_bytes(program.prog_tags.get(index).unwrap_or(&program.tag).0);
            let name = declared_name(index).unwrap_or(&program.name).to_string_lossy();
            let separator = if name.is_empty() { "" } else { "_" };
            let start = start as u64;
            Code {
                name: format!("bpf_prog_{tag:016x}{separator}{name}"),
                addresses: start..start + u64::from(size),
            }
        });
    functions.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_addresses_give_nothing() {
        assert_eq!(text_size("  01000000-01e01b31 : Kernel code\n"), Some(0x100_0000));
        assert_eq!(text_size("  00000000-00000000 : Kernel code\n"), None);
        assert_eq!(parse_modules("tun 61440 0 - Live 0x0000000000000000\n"), []);
    }

    #[test]
    fn a_module_ends_where_the_next_begins() {
        let modules = parse_modules("b 4096 0 - Live 0x3000 (OE)\na 65536 1 b, Live 0x1000\n");
        let ranges: Vec<_> = modules.into_iter().map(|m| (m.name, m.addresses)).collect();
        assert_eq!(ranges, [("a".into(), 0x1000..0x3000), ("b".into(), 0x3000..0x4000)]);
    }
}
