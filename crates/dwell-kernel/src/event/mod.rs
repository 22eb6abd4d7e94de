//! Events: their names in perf's syntax, what this machine offers, and opening them.

mod catalog;
mod fd;
mod modifiers;
mod names;
mod open_error;
mod parse;
mod spec;
mod suggest;
mod syntax;
mod sysfs;
mod terms;

pub use catalog::{Category, Entry, catalog};
pub use fd::{EventFd, Place};
pub(crate) use open_error::kernel_remedy;
pub use open_error::{OpenError, user_only_notice};
pub use parse::{ParseError, parse, set_filter};
pub use spec::{EventSpec, Grouping, OpenCall, SamplingTerms, Tool};
pub use suggest::suggestion;
pub use syntax::glob;
pub use sysfs::{Pmu, Sysfs, Tracepoint};
