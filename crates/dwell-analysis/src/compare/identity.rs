//! Names that hold from one build, or one process, to the next.

use std::borrow::Cow;

use crate::brief::{without_depth, without_version};
use crate::{Dso, Frame};

/// What compilers append to their copies and parts of a function, mostly with a number.
const SUFFIXES: [&str; 12] = [
    "cold",
    "part",
    "isra",
    "constprop",
    "lto_priv",
    "llvm",
    "__uniq",
    "localalias",
    "clone",
    "specialized",
    "abi0",
    "cfi",
];
/// How V8 tells the tier of a function's code.
const TIERS: [&str; 4] = ["JS:", "LazyCompile:", "Function:", "Eval:"];

/// A function's name without its version, its compiler's suffixes and any address.
pub fn function_identity(name: &str) -> Cow<'_, str> {
    let name = without_version(without_depth(name));
    let name = name.split_once(" [clone .").map_or(name, |(name, _)| name);
    let name = without_hash(without_suffixes(name));
    let tiered = TIERS.iter().find_map(|tier| name.strip_prefix(tier));
    if let Some(function) = tiered {
        return format!("JS:{}", function.trim_start_matches(['*', '~', '^', '+', '\''])).into();
    }
    // The JVM numbers the class of each lambda as it loads, and adds an address.
    match name.split_once("$$Lambda") {
        Some((class, rest)) => {
            let is_serial = |c: char| c.is_ascii_hexdigit() || "$/x".contains(c);
            let rest = rest.trim_start_matches(is_serial);
            let address = rest.strip_prefix(".0x").map(|it| it.trim_start_matches(is_serial));
            format!("{class}$$Lambda{}", address.unwrap_or(rest)).into()
        }
        None => name.into(),
    }
}

pub(crate) fn without_suffixes(mut name: &str) -> &str {
    loop {
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        let numbered = name.rsplit_once('.').filter(|(_, last)| is_number(last));
        match numbered.map_or(name, |(rest, _)| rest).rsplit_once('.') {
            Some((rest, suffix)) if SUFFIXES.contains(&suffix) => name = rest,
            _ => return name,
        }
    }
}

/// Rust's older mangling ends in a hash of the build's settings.
fn without_hash(name: &str) -> &str {
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|it| it.is_ascii_hexdigit());
    name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(name, _)| name)
}

/// A binary's name without its version or its process.
pub fn binary_identity(dso: &Dso) -> &str {
    match &*dso.short_name {
        name if name.starts_with("[JIT]") => "[JIT]",
        name => name.find(".so.").map_or(name, |at| &name[..at + ".so".len()]),
    }
}

/// Of every function at a frame, innermost first. Addresses mean nothing in another build, so all
/// that a binary has no names for is one function.
pub fn function_identities(frame: &Frame) -> impl Iterator<Item = Cow<'_, str>> {
    let host = match (&frame.symbol, binary_identity(&frame.dso)) {
        // Python's names leave their module out.
        (Some(symbol), "[Python]") => {
            match frame.line.as_ref().and_then(|it| it.file.rsplit('/').next()) {
                Some(file) => format!("{} ({file})", without_depth(&symbol.name)).into(),
                None => without_depth(&symbol.name).into(),
            }
        }
        (Some(symbol), _) if !symbol.name.starts_with("[JIT]") => function_identity(&symbol.name),
        (_, binary) if binary.starts_with('[') => binary.into(),
        (_, binary) => format!("[{binary}]").into(),
    };
    frame.inlined.iter().map(|inlined| function_identity(&inlined.name)).chain([host])
}
