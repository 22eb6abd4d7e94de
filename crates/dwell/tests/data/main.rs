//! `dwell data index`, `dwell data convert --to-ctf` and `--to-json`, and tracepoints as text.

mod ctf;
mod index;
mod json;
mod recording;
mod tracepoints;
