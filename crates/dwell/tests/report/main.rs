//! `dwell report`, on recordings whose answers are known by construction.

mod browser;
mod fixture;
mod like_perf;
mod tables;
mod wall;
