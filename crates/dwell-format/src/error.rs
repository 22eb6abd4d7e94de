//! Why a recording cannot be read.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty; make a recording with `dwell record`")]
    Empty,
    #[error("it is not a perf.data recording; name one made by `dwell record` or `perf record`")]
    Foreign,
    #[error("it is damaged at offset {offset:#x}: {cause}; copy it again or record anew")]
    Damaged { offset: u64, cause: String },
    #[error("it shrank below offset {offset:#x} while being read; let its writer end, then retry")]
    Shrank { offset: u64 },
    #[error("it has more than {limit} {what}, the most that dwell reads; record fewer")]
    Limit { what: &'static str, limit: u64 },
    #[error("its {what} has version {version}, which this dwell predates; upgrade dwell")]
    Newer { what: &'static str, version: u64 },
}

impl Error {
    pub fn damaged(offset: u64, cause: impl std::fmt::Display) -> Self {
        Self::Damaged { offset, cause: cause.to_string() }
    }
}

/// A structure ended before its fields did. Carries nothing, so that hot loops stay cheap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record is shorter than its fields")]
pub struct TooShort;
