//! Copies files into the cache, on a thread of its own because a large one takes seconds.

use std::fs::File;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, unbounded};
use dwell_symbols::{Cache, Source};

pub struct Keeper {
    files: Sender<(Source, File)>,
    /// Gives the first failure.
    worker: JoinHandle<Option<String>>,
}

impl Keeper {
    pub fn start(cache: Cache, recording_id: [u8; 16], with_kernel: bool) -> Self {
        let (files, queue) = unbounded::<(Source, File)>();
        let worker = thread::spawn(move || {
            let mut failure = cache.store_vdso().err();
            if with_kernel {
                failure = failure.or(cache.store_kernel(&recording_id).err());
            }
            for (source, file) in queue {
                failure = failure.or(cache.store(&recording_id, &source, &file).err());
            }
            failure.or(cache.trim().err()).map(|error| error.to_string())
        });
        Self { files, worker }
    }

    pub fn keep(&self, source: Source, file: &File) {
        if let Ok(file) = file.try_clone() {
            // The worker outlives the sender, unless it has panicked, which `finish` passes on.
            let _ = self.files.send((source, file));
        }
    }

    /// Waits for the copies, and gives the first failure.
    pub fn finish(self) -> Option<String> {
        drop(self.files);
        crate::pipeline::join(self.worker)
    }
}
