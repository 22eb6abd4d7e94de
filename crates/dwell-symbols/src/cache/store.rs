//! What the recorder puts in the cache.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use rustix::fs::AtFlags;

use super::Cache;
use super::layout::{
    self, BINARY, DEBUG, KALLSYMS, Member, PACKAGE, build_id_entry, recording_entry,
};
use crate::elf::Contents;
use crate::{Error, MappedFile, Source, build_id, kallsyms};

impl Cache {
    /// Keeps a copy of a binary, a JIT map or a jitdump, unless it has one. A JIT's file is copied
    /// again when it has grown.
    pub fn store(
        &self,
        recording_id: &[u8; 16],
        source: &Source,
        file: &File,
    ) -> Result<(), Error> {
        self.store_dated(recording_id, source, file, None)
    }

    /// The same, and a JIT's file is told from that of a namesake by when its process `began`.
    pub fn store_dated(
        &self,
        recording_id: &[u8; 16],
        source: &Source,
        file: &File,
        began: Option<SystemTime>,
    ) -> Result<(), Error> {
        let (name, label) = match source {
            Source::Elf { path, build_id: id, .. } | Source::Module { path, build_id: id, .. } => {
                let read =
                    file.try_clone().and_then(MappedFile::read).map_err(Error::io("read", path))?;
                let is_it = |read: &MappedFile| {
                    !build_id::is_known(id) || build_id::same(&read.build_id, id)
                };
                let replaced =
                    || Error(format!("{} was replaced before it could be cached", path.display()));
                let read = read.filter(is_it).ok_or_else(replaced)?;
                self.store_binary(recording_id, path, &read)?;
                let inode = if let Source::Elf { inode, .. } = source { *inode } else { 0 };
                return self.add(&Member::pin(recording_id, path, id, inode, read.fingerprint));
            }
            Source::JitMap { pid } => {
                (layout::jit_map_name(*pid), Path::new("/tmp").join(layout::jit_map_name(*pid)))
            }
            Source::JitDump { path, pid } => (layout::jit_dump_name(*pid), path.clone()),
            Source::Vdso { .. } | Source::Kernel { .. } => return Ok(()),
        };
        let name = began.map_or(name.clone(), |began| layout::dated(&name, began));
        let contents =
            file.try_clone().and_then(Contents::growing).map_err(Error::io("read", &label))?;
        self.add(&Member::new(recording_entry(recording_id).join(name), &label, Arc::new(contents)))
    }

    /// Keeps a copy of a binary that was mapped from `path`, and of the debug files that it holds.
    pub fn store_binary(
        &self,
        recording_id: &[u8; 16],
        path: &Path,
        file: &MappedFile,
    ) -> Result<(), Error> {
        let entry = layout::entry_of(&file.build_id, recording_id);
        let own = |kind| entry.join(layout::variant(kind, file.fingerprint));
        let binary = Member::new(own(BINARY), path, file.contents.clone());
        self.add(&Member { fingerprint: Some(file.fingerprint), ..binary })?;
        let supplement = file
            .supplement
            .as_ref()
            .map(|(id, contents)| (build_id_entry(id).join(DEBUG), contents));
        let others = [(DEBUG, &file.debug_file), (PACKAGE, &file.package)].into_iter();
        let others = others.filter_map(|(kind, contents)| Some((own(kind), contents.as_ref()?)));
        others
            .chain(supplement)
            .try_for_each(|(name, contents)| self.add(&Member::new(name, path, contents.clone())))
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
            self.link(name, &own).map_err(Error::io("write", &self.directory().join(&own)))?;
            // Such entries are tiny, so one recording in 64 is enough to have the size checked.
            self.added.fetch_add(u64::from(recording_id[0] < 4), Ordering::Relaxed);
        }
        Ok(())
    }

    /// Gives a file a second name, or a copy where the file system has no links.
    fn link(&self, old: &Path, new: &Path) -> std::io::Result<()> {
        let (from, to) = (self.create_entry(old)?, self.create_entry(new)?);
        let [old_name, new_name] = [old, new].map(|path| path.file_name().unwrap_or_default());
        rustix::fs::linkat(&from, old_name, &to, new_name, AtFlags::empty()).or_else(|_| {
            let contents = self.contents(old)?;
            self.write(new, contents.reader(), contents.length())
        })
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
