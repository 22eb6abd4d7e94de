//! The index table, and indexing: what was written must be accepted when it is read back.

#![no_main]

use dwell_format::Reader;
use dwell_format::index::{Index, Options, rewrite};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Index::decode(bytes);
    let (input, output) = (dwell_fuzz::file_of(bytes), dwell_fuzz::file_of(&[]));
    let Ok(mut reader) = Reader::open(input.path()) else { return };
    let _ = Index::read(&reader);
    let options = Options { zstd_level: None, scratch_directory: &std::env::temp_dir() };
    if rewrite(&mut reader, output.as_file(), &options, |_| {}).is_ok() {
        let mut indexed = Reader::open(output.path()).unwrap();
        Index::read(&indexed).unwrap().unwrap();
        while indexed.next_block().unwrap().is_some() {}
    }
});
