//! Where a static binary looks up users and hosts.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

static IS_CONFINED: AtomicBool = AtomicBool::new(false);

/// Keeps look-ups to the services that glibc has built in. A static glibc would otherwise load the
/// machine's plug-ins, and with them a second C library of another version, which can crash it.
/// Call it before any thread starts.
pub fn confine() {
    #[cfg(target_env = "gnu")]
    for (database, services) in [(c"passwd", c"files"), (c"hosts", c"files dns")] {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: both are C strings that last for ever.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
    IS_CONFINED.store(true, Ordering::Relaxed);
}

pub(crate) fn is_confined() -> bool {
    IS_CONFINED.load(Ordering::Relaxed)
}
