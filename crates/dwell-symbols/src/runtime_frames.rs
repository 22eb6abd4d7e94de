//! The frames of language runtimes that a recording's notes have named so far.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use dwell_format::notes::RuntimeFrame;
use hashbrown::HashMap;

use crate::diagnostics::lock;

#[derive(Default)]
pub struct RuntimeFrames {
    by_id: Mutex<HashMap<u64, Arc<RuntimeFrame>>>,
    has_any: AtomicBool,
}

impl RuntimeFrames {
    pub(crate) fn learn(&self, frame: RuntimeFrame) {
        lock(&self.by_id).entry(frame.id()).or_insert_with(|| frame.into());
        self.has_any.store(true, Ordering::Release);
    }

    pub(crate) fn clear(&self) {
        lock(&self.by_id).clear();
    }

    /// Spares other recordings all further work.
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Acquire)
    }

    /// The frame that a word of a call chain stands for.
    pub fn get(&self, word: u64) -> Option<Arc<RuntimeFrame>> {
        let (id, _) = RuntimeFrame::split_word(word)?;
        lock(&self.by_id).get(&id).cloned()
    }
}
