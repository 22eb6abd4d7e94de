//! What a newcomer meets: the manual, the man pages, perf's habits and the tests' own script.

mod fleet;
mod generated;
mod habits;
mod installed;
mod pages;
mod retries;
