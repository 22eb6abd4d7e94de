//! Reads the memory of a process that goes on running.

use std::fs::File;
use std::os::unix::fs::FileExt;

/// What is read may be changing, or freed: a caller checks it.
pub trait Memory {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()>;

    fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    fn word(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    fn half_word(&self, address: u64) -> Option<u32> {
        self.array(address).map(u32::from_ne_bytes)
    }

    fn byte(&self, address: u64) -> Option<u8> {
        self.array(address).map(u8::from_ne_bytes)
    }

    /// `None` for more than a megabyte, since lengths come from the process too.
    fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(length).filter(|&length| length <= 1 << 20)? as usize];
        self.fill(address, &mut bytes).map(|()| bytes)
    }
}

/// The memory that a process has when this is opened. After its exec or exit nothing can be read.
pub struct Live(File);

impl Live {
    pub fn open(pid: u32) -> std::io::Result<Self> {
        File::open(format!("/proc/{pid}/mem")).map(Self)
    }
}

impl Memory for Live {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(buffer, address).ok()
    }
}
