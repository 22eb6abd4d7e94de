//! Tracepoints: the formats that a recording carries, and their payloads as text.

mod digits;
mod field;
mod format;
mod lexer;
mod number;
mod parser;
mod pointer;
mod printer;
mod string;
#[cfg(test)]
mod tests;
mod tracing_data;

use std::sync::Arc;

pub use field::{Field, Shape};
pub use format::Format;
pub use tracing_data::{Formats, TracingData};

/// Why tracepoint formats cannot be read.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum Error {
    #[error("the tracepoint formats do not start with the tracing signature")]
    Signature,
    #[error("the tracepoint formats end inside {0}")]
    Cut(&'static str),
    #[error("the tracepoint formats give a long {0} bytes")]
    LongSize(u8),
    #[error("a tracepoint format has a missing or malformed {0}")]
    Malformed(&'static str),
}

/// How the recorded kernel stores numbers. Payloads stay in its byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abi {
    pub big_endian: bool,
    /// Bytes in a `long` and in a pointer.
    pub long_size: u8,
}

impl Abi {
    pub const NATIVE: Self =
        Self { big_endian: cfg!(target_endian = "big"), long_size: size_of::<usize>() as u8 };
}

/// Names the kernel functions that `%ps` and `%pS` point into.
pub trait KernelNames {
    /// The function around `address`, and the address at which it starts.
    fn function(&self, address: u64) -> Option<(Arc<str>, u64)>;
}

/// Leaves every address a number.
pub struct NoNames;

impl KernelNames for NoNames {
    fn function(&self, _address: u64) -> Option<(Arc<str>, u64)> {
        None
    }
}
