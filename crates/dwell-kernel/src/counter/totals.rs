//! Reads the per-CPU totals of `totals.h`.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use zerocopy::FromBytes;

use super::{Error, Reading};
use crate::bpf;

/// One reading for each possible CPU.
pub fn read(totals: &MapHandle, key: usize) -> Result<Vec<Reading>, Error> {
    let key = (key as u32).to_ne_bytes();
    let values = bpf::attempt("read the totals", || totals.lookup_percpu(&key, MapFlags::ANY))?;
    let decode = |bytes: &Vec<u8>| {
        let [value, running, waiting] = <[u64; 3]>::read_from_bytes(bytes).unwrap_or_default();
        Reading { value, enabled: running + waiting, running }
    };
    Ok(values.iter().flatten().map(decode).collect())
}
