//! Binaries: finding them, their symbols and lines, and their unwind rules.
//!
//! Internal to dwell: this interface may change in any release.
