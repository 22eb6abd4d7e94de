//! An archive, which must put nothing outside the cache.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let directory = tempfile::tempdir().unwrap();
    let _ = dwell_symbols::Cache::at(directory.path().join("cache")).unpack(bytes);
    assert!(
        directory.path().read_dir().unwrap().all(|entry| entry.unwrap().file_name() == "cache")
    );
});
