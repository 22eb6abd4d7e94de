//! What dwell's tests share: workloads, outside tools and the guest.
//!
//! Internal to dwell: this interface may change in any release.
