//! A recording in progress.
//!
//! Internal to dwell: this interface may change in any release.
