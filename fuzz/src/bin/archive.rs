//! An archive, which must put nothing outside the cache.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let directory = tempfile::tempdir().unwrap();
    // Mutations of compressed bytes would hardly ever reach the tar inside.
    let archive = zstd::encode_all(bytes, 1).unwrap();
    let _ = dwell_symbols::Cache::at(directory.path().join("cache")).unpack(&archive[..]);
    assert!(
        directory.path().read_dir().unwrap().all(|entry| entry.unwrap().file_name() == "cache")
    );
});
