//! The flame graph and the exports, read back by the tools that they are for.

mod agreement;
mod browser;
mod files;
mod firefox;
mod fixture;
mod flamegraph;
mod folded;
mod hybrid;
mod names;
mod notes;
mod parquet;
mod pprof;
mod runnable;
mod series;
mod servers;
mod windows;
