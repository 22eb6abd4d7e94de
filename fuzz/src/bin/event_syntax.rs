//! What a user types for events, CPU lists, sizes and times.

#![no_main]

use dwell_kernel::event::{self, Sysfs};

// The tracepoints are left out: a glob over all of them would take most of the time.
thread_local! {
    static SYSFS: Sysfs = Sysfs::at("/sys/bus/event_source".as_ref());
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = SYSFS.with(|sysfs| event::parse(text, sysfs));
    let _ = dwell_kernel::system::parse_cpu_list(text);
    let _ = dwell_symbols::parse_size(text);
    let _ = text.parse::<dwell_analysis::Times>();
});
