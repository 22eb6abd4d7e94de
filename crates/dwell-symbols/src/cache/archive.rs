//! Archives: cache entries in a zstd-compressed tar file.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{BY_BUILD_ID, BY_RECORDING, Cache, Member, Totals, VERSION};
use crate::elf::Contents;
use crate::{Error, Library};

/// The first member. Its text is the version.
const MARKER: &str = "dwell-archive";

impl Library {
    /// Packs the files behind every lookup made so far.
    pub fn write_archive(&self, output: impl Write) -> io::Result<Totals> {
        let members =
            self.binaries().iter().flat_map(|binary| binary.members()).collect::<Vec<_>>();
        let members: BTreeMap<&Path, &Member> =
            members.iter().map(|member| (&*member.name, member)).collect();

        let mut encoder = zstd::Encoder::new(output, 3)?;
        encoder.include_checksum(true)?;
        let mut tar = tar::Builder::new(encoder);
        let mut append = |name: &Path, contents: &Contents| {
            let mut header = tar::Header::new_gnu();
            header.set_size(contents.length());
            header.set_mode(0o600);
            tar.append_data(&mut header, name, contents.reader())
        };
        append(Path::new(MARKER), &Contents::Memory(format!("{VERSION}\n").into()))?;
        let mut totals = Totals::default();
        let mut labels = BTreeMap::new();
        for member in members.values() {
            append(&member.name, &member.contents).map_err(|cause| {
                io::Error::new(cause.kind(), format!("{}: {cause}", member.label.display()))
            })?;
            labels.extend(member.label_name().map(|name| (name, &member.label)));
            totals =
                Totals { count: totals.count + 1, bytes: totals.bytes + member.contents.length() };
        }
        for (name, label) in labels {
            append(&name, &Contents::Memory(label.as_os_str().as_bytes().into()))?;
        }
        tar.into_inner()?.finish()?;
        Ok(totals)
    }
}

impl Cache {
    /// Adds an archive's files to the cache. None is added unless the whole archive is sound.
    pub fn unpack(&self, archive: impl Read) -> Result<Totals, Error> {
        let limit = self.limit()?;
        let staging = (self.create_entry(&Path::new(VERSION).join(MARKER)))
            .and_then(tempfile::tempdir_in)
            .map_err(Error::io("write to", &self.directory))?;
        let staged =
            Self { directory: staging.path().into(), limit: Ok(limit), added: Arc::default() };
        let files = staged.extract(archive, limit).map_err(|cause| Error(cause.to_string()))?;

        let mut totals = Totals::default();
        for (name, length) in files {
            if !self.has(&name, length) {
                let path = self.directory.join(&name);
                self.create_entry(&name)
                    .and_then(|_| std::fs::rename(staged.directory.join(&name), &path))
                    .map_err(Error::io("write", &path))?;
            }
            if !name.ends_with(super::LABEL) {
                totals = Totals { count: totals.count + 1, bytes: totals.bytes + length };
            }
        }
        self.prune(limit, None)?;
        Ok(totals)
    }

    fn extract(&self, archive: impl Read, limit: u64) -> io::Result<BTreeMap<PathBuf, u64>> {
        let foreign = || io::Error::other("it is not an archive made by `dwell archive`");
        let damaged = |cause: io::Error| match cause.raw_os_error() {
            Some(_) => cause,
            None => io::Error::other(format!("it is cut or damaged ({cause}); copy it again")),
        };
        let mut tar = tar::Archive::new(zstd::Decoder::new(archive)?);
        // Raw entries keep the tar reader from loading extension headers of any size.
        let mut entries = tar.entries()?.raw(true);
        let marker = entries.next().ok_or_else(foreign)?.map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => damaged(cause),
            _ => foreign(),
        })?;
        if *marker.path_bytes() != *MARKER.as_bytes() {
            return Err(foreign());
        }
        if io::read_to_string(marker.take(16)).map_err(damaged)?.trim_end() != VERSION {
            return Err(io::Error::other("a newer dwell made it; upgrade this one"));
        }

        let (mut files, mut total) = (BTreeMap::new(), 0u64);
        for entry in entries {
            let entry = entry.map_err(damaged)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            if !entry.header().entry_type().is_file() || !is_cache_name(&name) {
                return Err(io::Error::other(format!(
                    "it holds {name:?}, which is no part of a cache"
                )));
            }
            let length = entry.size();
            total = total.saturating_add(length).saturating_add(super::ENTRY_OVERHEAD);
            if total > limit {
                return Err(io::Error::other(
                    "it holds more than the whole cache; raise DWELL_CACHE_SIZE",
                ));
            }
            self.write(Path::new(&name), entry, length).map_err(damaged)?;
            files.insert(name.into(), length);
        }
        // The checksum follows the last block.
        io::copy(&mut tar.into_inner().take(1 << 20), &mut io::sink()).map_err(damaged)?;
        Ok(files)
    }
}

/// Only plain names are written, so no member can reach outside its entry.
fn is_cache_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-".contains(&byte);
    matches!(
        name.split('/').collect::<Vec<_>>()[..],
        [VERSION, BY_BUILD_ID | BY_RECORDING, id, file]
            if !id.is_empty()
                && id.bytes().all(|byte| byte.is_ascii_hexdigit())
                && file.starts_with(|first: char| first.is_ascii_alphabetic())
                && file.bytes().all(is_plain)
    )
}
