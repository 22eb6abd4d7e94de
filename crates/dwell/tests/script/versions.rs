//! One small file for each version of what we add to perf.data. These must open in every release.

use super::*;

/// Version 1 of the preamble, of the recording id, and of the mark on off-CPU events.
#[test]
fn version_1_opens_whole() {
    let scratch = Scratch::new();
    scratch.write("killed", include_bytes!("fixtures/killed-v1.data"));
    scratch.write("piped", include_bytes!("fixtures/piped-v1.data"));
    for input in ["killed", "piped"] {
        assert_eq!(
            script_of(&scratch, &format!("-i {input} -F comm,period,event,state,ip,sym,dso"))
                .join("|"),
            "app 1000 named-clock:|10 [unknown] (/absent/app)|\
             app 500 offcpu-time: interruptible|20 [unknown] (/absent/app)|ffffffffffffe001 [truncated] ([unknown])|\
             app 700 offcpu-time: uninterruptible|ffffffffffffe002 [stack lost] ([unknown])"
        );
        let reader = dwell_format::Reader::open(&scratch.join(input)).unwrap();
        assert_eq!(reader.header().features.recording_id(), Some([7; 16]));
    }
    assert!(scratch.dwell("script -i killed").succeeds().stderr.contains("never finished"));
}

#[test]
fn a_newer_preamble_asks_for_an_upgrade() {
    let mut bytes = include_bytes!("fixtures/killed-v1.data").to_vec();
    let magic = bytes.windows(8).position(|window| window == b"DWELLPRE").unwrap();
    bytes[magic + 8] = 200;
    let scratch = Scratch::new();
    scratch.write("perf.data", bytes);
    scratch.dwell("script").fails_with("upgrade dwell");
}
