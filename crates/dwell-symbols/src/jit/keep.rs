//! Copies jitdumps to the cache after the recording, where its recorder did not.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::Jit;
use crate::binary::Kind;
use crate::diagnostics::lock;
use crate::root::open_regular;
use crate::{Library, Source, cache};

/// A jitdump's header, which has the process's id and the time of its creation.
const HEADER_BYTES: usize = 40;

impl Library {
    /// Keeps the jitdump of every process seen so far. One that cannot be read or kept is a warning.
    pub fn keep_jitdumps(&self) {
        for binary in self.binaries() {
            if let Kind::Jit(jit) = &binary.kind {
                jit.keep_dump();
                jit.dump();
            }
        }
    }
}

impl Jit {
    fn keep_dump(&self) -> Option<()> {
        let (context, path) = (&self.context, self.dump_path.clone()?);
        let place = context.rooted(&path);
        let own = open_regular(&place).ok()?;
        let metadata = own.metadata().ok()?;
        // The files of a rotation share one copy, which an earlier one may have left too short.
        let began = lock(&context.jit_processes).get(&self.pid).and_then(|process| process.began);
        let name = cache::jit_dump_name(self.pid);
        let dated =
            began.and_then(|began| context.cached_for_recording(&cache::dated(&name, began)));
        let kept = dated.or_else(|| context.cached_for_recording(&name));
        let is_needed = kept.and_then(|kept| open_regular(&kept).ok()).is_none_or(|kept| {
            header(&kept).is_none_or(|it| Some(it) == header(&own))
                && kept.metadata().is_ok_and(|it| it.len() < metadata.len())
        });
        // What the cache holds is trusted from then on.
        if !is_needed || self.objection(&place, &metadata).is_some() {
            return None;
        }
        let source = Source::JitDump { path, pid: self.pid };
        let problem = match context.options.cache.as_ref().zip(context.options.recording_id) {
            Some((cache, id)) => cache
                .store_dated(&id, &source, &own, began)
                .and_then(|()| cache.trim())
                .err()?
                .to_string(),
            None => "there is no cache; set DWELL_CACHE_DIR".to_owned(),
        };
        self.warn(&place, &format!("was not kept, so the JIT's names need it to stay: {problem}"));
        None
    }
}

fn header(dump: &File) -> Option<[u8; HEADER_BYTES]> {
    let mut bytes = [0; HEADER_BYTES];
    dump.read_exact_at(&mut bytes, 0).ok().map(|()| bytes)
}
