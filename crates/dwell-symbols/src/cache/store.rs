//! What the recorder puts in the cache.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{BINARY, Cache, KALLSYMS, Member, build_id_entry, recording_entry};
use crate::elf::Contents;
use crate::kernel::kallsyms;
use crate::{Error, Source, build_id};

impl Cache {
    /// Keeps a copy of a binary, a JIT map or a jitdump, unless it has one. A JIT's file is copied
    /// again when it has grown.
    pub fn store(
        &self,
        recording_id: &[u8; 16],
        source: &Source,
        file: &File,
    ) -> Result<(), Error> {
        let own = |name: String| recording_entry(recording_id).join(name);
        let (name, label, grows) = match source {
            Source::Elf { path, build_id, .. } | Source::Module { path, build_id, .. }
                if build_id::is_known(build_id) =>
            {
                (build_id_entry(build_id).join(BINARY), path.clone(), false)
            }
            Source::Elf { path, inode, .. } => {
                (own(super::file_name(path, *inode)), path.clone(), false)
            }
            Source::JitMap { pid } => (
                own(super::jit_map_name(*pid)),
                Path::new("/tmp").join(super::jit_map_name(*pid)),
                true,
            ),
            Source::JitDump { path, pid } => (own(super::jit_dump_name(*pid)), path.clone(), true),
            Source::Vdso { .. } | Source::Kernel { .. } | Source::Module { .. } => return Ok(()),
        };
        let contents =
            file.try_clone().and_then(if grows { Contents::growing } else { Contents::open });
        let contents = contents.map_err(Error::io("read", &label))?;
        // A wrong file under an id would keep the right one out for good.
        if let Source::Elf { build_id: id, .. } = source
            && build_id::is_known(id)
            && !self.has(&name, contents.length())
            && !build_id::file_build_id(file).is_some_and(|actual| build_id::same(&actual, id))
        {
            return Err(Error(format!(
                "{} was replaced before it could be cached",
                label.display()
            )));
        }
        self.add(&Member::new(name, &label, Arc::new(contents)))
    }

    pub fn store_vdso(&self) -> Result<(), Error> {
        let Some((id, bytes)) = build_id::vdso_build_id().zip(crate::vdso::running()) else {
            return Ok(());
        };
        let contents = Arc::new(Contents::Memory(bytes));
        self.add(&Member::new(build_id_entry(&id).join(BINARY), Path::new("[vdso]"), contents))
    }

    /// Keeps the kernel's symbols, if this user may see them. They are slow to read, so all
    /// recordings of one boot and one set of modules link to one copy.
    pub fn store_kernel(&self, recording_id: &[u8; 16]) -> Result<(), Error> {
        let own = recording_entry(recording_id).join(KALLSYMS);
        let shared = build_id::kernel_build_id()
            .zip(layout_fingerprint())
            .map(|(id, layout)| build_id_entry(&id).join(format!("{KALLSYMS}-{layout:016x}")));
        let name = shared.as_ref().unwrap_or(&own);
        if self.find(name).is_none() {
            let Ok(Some(text)) = kallsyms::read(Path::new(kallsyms::RUNNING)) else {
                return Ok(());
            };
            let contents = Arc::new(Contents::Memory(text));
            self.add(&Member::new(name.clone(), Path::new("[kernel.kallsyms]"), contents))?;
        }
        if *name != own && self.find(&own).is_none() {
            let (from, to) = (self.directory.join(name), self.directory.join(&own));
            self.create_entry(&own)
                .and_then(|_| fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop)))
                .map_err(Error::io("write", &to))?;
            // Such entries are tiny, so one recording in 64 is enough to have the size checked.
            self.added.fetch_add(u64::from(recording_id[0] < 4), Ordering::Relaxed);
        }
        Ok(())
    }
}

/// Changes at each boot, and when a module is loaded or unloaded.
fn layout_fingerprint() -> Option<u64> {
    let mut layout = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    for module in fs::read_to_string("/proc/modules").unwrap_or_default().lines() {
        // The name, size and address, without the counts of users between them.
        let fields = module.split(' ').enumerate();
        layout
            .extend(fields.filter(|(index, _)| matches!(index, 0 | 1 | 5)).map(|(_, field)| field));
    }
    Some(xxhash_rust::xxh3::xxh3_64(layout.as_bytes()))
}
