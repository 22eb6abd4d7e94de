//! Why a recording cannot be analysed.

use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}", path.display())]
    Read { path: PathBuf, source: dwell_format::Error },
    #[error(transparent)]
    Symbols(#[from] dwell_symbols::Error),
    #[error("the samples of {0} carry no CPU for --cpu to match; record with --sample-cpu")]
    NoCpus(String),
    #[error("the samples of {0} carry no time for --time to match; record with times")]
    NoTimes(String),
    #[error(
        "{} and {} cannot be one profile, since their events or the fields of those differ; \
         `dwell evlist -v` shows them, and `dwell diff` compares two recordings",
        first.display(), other.display()
    )]
    OtherEvents { first: PathBuf, other: PathBuf },
    #[error(
        "{} and {} do not follow each other on one machine's clock, as {what} needs; read one \
         run at a time, or add them up with report, flamegraph or --to-parquet",
        first.display(), other.display()
    )]
    OtherClock { first: PathBuf, other: PathBuf, what: &'static str },
    #[error("{} is a pipe, which cannot be read beside other files; save it first", .0.display())]
    PipeAmongFiles(PathBuf),
    #[error("{} was replaced while the files were read; name finished files only", .0.display())]
    Replaced(PathBuf),
}

impl Error {
    pub(crate) fn reading(path: &Path) -> impl Fn(dwell_format::Error) -> Self {
        move |source| Self::Read { path: path.to_owned(), source }
    }
}
