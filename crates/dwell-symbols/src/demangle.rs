//! Symbol names as perf prints them: no parameters, no return type and no Rust hash.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::Arc;

use cpp_demangle::{BorrowedSymbol, DemangleOptions, ParseOptions};
use dwell_format::text::printable;

/// Back references let a short name expand without bound.
const LONGEST: usize = 64 << 10;
/// Deep enough for real template code, and shallow enough for a worker's stack.
const DEEPEST: u32 = 160;

/// The name to show: demangled where it can be, and printable.
pub(crate) fn display_name(raw: &[u8]) -> Arc<str> {
    match std::str::from_utf8(raw).ok().and_then(demangle) {
        Some(name) => printable(name.as_bytes()).into(),
        None => printable(raw).into(),
    }
}

fn demangle(name: &str) -> Option<String> {
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return None;
    }
    let mut out = Bounded(String::new());
    if is_rust(name)
        && let Ok(symbol) = rustc_demangle::try_demangle(name)
    {
        write!(out, "{symbol:#}").ok()?;
        return Some(out.0);
    }
    // A clone suffix such as `.isra.0`, or a symbol version, goes with the parameters.
    let mangled = name.split(['.', '@']).next()?;
    let parse = ParseOptions::default().recursion_limit(DEEPEST);
    let (symbol, _) = BorrowedSymbol::with_tail_and_options(mangled.as_bytes(), &parse).ok()?;
    let print = DemangleOptions::new().no_params().no_return_type().recursion_limit(DEEPEST);
    symbol.structured_demangle(&mut out, &print).ok()?;
    Some(respell(out.0.into()).into_owned())
}

/// Legacy Rust names are also valid C++ names. They end in a hash of 16 digits.
fn is_rust(name: &str) -> bool {
    name.starts_with("_R")
        || name.rmatch_indices("17h").any(|(at, _)| {
            let rest = &name.as_bytes()[at + 3..];
            rest.get(16) == Some(&b'E') && rest[..16].iter().all(u8::is_ascii_hexdigit)
        })
}

fn respell(name: Cow<'_, str>) -> Cow<'_, str> {
    name
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > LONGEST { Err(fmt::Error) } else { Ok(()) }
    }
}
