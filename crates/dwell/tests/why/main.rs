//! Following waits to their causes: `--critical-path`, `waits` and `why`.

mod elsewhere;
mod findings;
mod folded;
mod path;
mod series;
mod story;
mod timed;
mod waits;
