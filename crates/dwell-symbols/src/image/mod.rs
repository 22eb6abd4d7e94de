//! An ELF binary together with its debug files.

mod lines;
mod search;

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use self::lines::Lines;
use self::search::Main;
use crate::cache::{self, Member};
use crate::debuginfod::Artifact;
use crate::elf::{Elf, Plt, SymbolLoader};
use crate::library::Context;
use crate::table::SymbolTable;
use crate::unwind::Tables;
use crate::{SourceInfo, Symbol, build_id};

#[derive(Clone, Copy, PartialEq)]
enum Place {
    File {
        inode: u64,
    },
    Vdso,
    /// The kernel and its modules, which kallsyms usually names without their files.
    Kernel,
}

pub(crate) struct Image {
    context: Arc<Context>,
    place: Place,
    /// As recorded.
    path: PathBuf,
    /// As recorded.
    build_id: Vec<u8>,
    /// Where else the file may be, tried first.
    other_paths: Vec<PathBuf>,
    main: OnceLock<Main>,
    /// The other files on this machine that match.
    companions: OnceLock<Vec<Elf>>,
    downloaded: OnceLock<Option<Elf>>,
    symbols: OnceLock<SymbolTable>,
    plt: OnceLock<Plt>,
    lines: OnceLock<Option<Lines>>,
    eh_frame: OnceLock<Option<Tables>>,
    debug_frame: OnceLock<Option<Tables>>,
}

impl Image {
    pub fn file(context: Arc<Context>, path: PathBuf, build_id: Vec<u8>, inode: u64) -> Self {
        Self::new(context, Place::File { inode }, path, build_id)
    }

    pub fn vdso(context: Arc<Context>, build_id: Vec<u8>) -> Self {
        Self::new(context, Place::Vdso, "[vdso]".into(), build_id)
    }

    pub fn kernel(
        context: Arc<Context>,
        path: PathBuf,
        build_id: Vec<u8>,
        other_paths: Vec<PathBuf>,
    ) -> Self {
        Self { other_paths, ..Self::new(context, Place::Kernel, path, build_id) }
    }

    fn new(context: Arc<Context>, place: Place, path: PathBuf, build_id: Vec<u8>) -> Self {
        Self {
            context,
            place,
            path,
            build_id,
            other_paths: Vec::new(),
            main: OnceLock::new(),
            companions: OnceLock::new(),
            downloaded: OnceLock::new(),
            symbols: OnceLock::new(),
            plt: OnceLock::new(),
            lines: OnceLock::new(),
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
        }
    }

    pub fn supply(&self, file: File) {
        self.main.get_or_init(|| {
            let elf = Elf::from_file(file, &self.path, &self.context.diagnostics);
            let mut main = Main::default();
            self.consider(&mut main, &self.path, elf);
            main
        });
    }

    /// The file that was mapped, or a copy of it.
    pub fn main(&self) -> Option<&Elf> {
        self.main.get_or_init(|| self.find_main()).elf.as_ref()
    }

    /// The id that debug files must have.
    fn id(&self) -> &[u8] {
        self.main().map_or(build_id::unpadded(&self.build_id), |main| &main.build_id)
    }

    fn local_files(&self) -> impl DoubleEndedIterator<Item = &Elf> {
        self.main().into_iter().chain(self.companions.get_or_init(|| self.find_companions()))
    }

    fn downloaded(&self) -> Option<&Elf> {
        let fetch = || self.context.download(self.id(), Artifact::DebugInfo, &self.path);
        self.downloaded.get_or_init(fetch).as_ref()
    }

    /// The file with the most symbols, if any has a full table.
    pub fn file_with_symtab(&self) -> Option<&Elf> {
        let full = |elf: &&Elf| elf.symtab_size() > 0;
        // Of equal files the earlier wins.
        let local = self.local_files().rev().filter(full).max_by_key(|elf| elf.symtab_size());
        local.or_else(|| self.downloaded().filter(full))
    }

    pub fn local_file_with_dwarf(&self) -> Option<&Elf> {
        self.local_files().find(|elf| elf.has_dwarf())
    }

    fn file_with_dwarf(&self) -> Option<&Elf> {
        self.local_file_with_dwarf().or_else(|| self.downloaded().filter(|elf| elf.has_dwarf()))
    }

    pub fn symbols(&self) -> &SymbolTable {
        self.symbols.get_or_init(|| {
            let mut loader = SymbolLoader::default();
            if let Some(elf) = self.file_with_symtab() {
                loader.add(elf);
            } else if let Some(main) = self.main() {
                loader.add(main);
                // MiniDebugInfo holds the functions that the dynamic table lacks.
                let open =
                    |bytes| Elf::from_bytes(bytes, &main.path, &self.context.diagnostics).ok();
                if let Some(mini) = main.read_named(".gnu_debugdata").and_then(open) {
                    loader.add(&mini);
                }
            }
            loader.finish()
        })
    }

    /// The link-time address of an offset in the mapped file.
    fn address_of(&self, offset: u64) -> Option<u64> {
        if let Some(main) = self.main() {
            return main.address_of(offset);
        }
        let Some(debug_file) = self.file_with_symtab() else {
            self.explain_absence();
            return None;
        };
        debug_file.address_in_original(offset)
    }

    pub fn symbol(&self, offset: u64) -> Option<Symbol> {
        let address = self.address_of(offset)?;
        let in_plt = self.main().and_then(|main| {
            let section = main.plt_section(address)?;
            let plt = self.plt.get_or_init(|| Plt::load(main));
            Some(plt.find(main, self.symbols(), section, address))
        });
        let Symbol { name, start } = in_plt.or_else(|| self.symbols().find(address))?;
        Some(Symbol { name, start: offset.saturating_sub(address.wrapping_sub(start)) })
    }

    pub fn source(&self, offset: u64) -> Option<SourceInfo> {
        self.source_at_address(self.address_of(offset)?)
    }

    pub fn source_at_address(&self, address: u64) -> Option<SourceInfo> {
        self.lines()?.find(self, address)
    }

    fn lines(&self) -> Option<&Lines> {
        self.lines.get_or_init(|| Lines::load(self, self.file_with_dwarf()?)).as_ref()
    }

    /// `.eh_frame`, then `.debug_frame`, which is not looked for until the first falls short.
    pub fn unwind_tables(&self) -> impl Iterator<Item = &Tables> {
        let eh_frame = self.eh_frame.get_or_init(|| Tables::eh_frame(self.main()?));
        let debug_frame =
            || self.debug_frame.get_or_init(|| self.local_files().find_map(Tables::debug_frame));
        eh_frame.iter().chain(std::iter::once_with(debug_frame).flatten())
    }

    pub fn members(&self) -> Vec<Member> {
        if self.main.get().is_none() {
            return Vec::new();
        }
        let member = |name, elf: &Elf| Member::new(name, &self.path, elf.contents.clone());
        let entry = cache::build_id_entry(self.id());
        let mut members = Vec::new();
        if let Some(main) = self.main() {
            let name = if build_id::is_known(&self.build_id) {
                Some(entry.join(cache::BINARY))
            } else {
                self.in_recording_entry(&self.cache_name())
            };
            members.extend(name.map(|name| member(name, main)));
        }
        let debug_file = match self.place {
            Place::Kernel => {
                self.local_file_with_dwarf().or(self.downloaded.get().and_then(Option::as_ref))
            }
            _ => self.file_with_dwarf().or_else(|| self.file_with_symtab()),
        };
        let Some(debug_file) = debug_file else { return members };
        if !self.main().is_some_and(|main| std::ptr::eq(main, debug_file)) {
            members.extend(self.companion_name(cache::DEBUG).map(|name| member(name, debug_file)));
        }
        if let Some((id, supplement)) = self.find_supplement(debug_file) {
            members.push(member(cache::build_id_entry(&id).join(cache::DEBUG), &supplement));
        }
        if let Some(package) = self.find_package() {
            members.extend(self.companion_name(cache::PACKAGE).map(|name| member(name, &package)));
        }
        members
    }

    /// The name of this file in its recording's cache entry.
    fn cache_name(&self) -> String {
        let inode = if let Place::File { inode } = self.place { inode } else { 0 };
        cache::file_name(&self.path, inode)
    }

    fn in_recording_entry(&self, name: &str) -> Option<PathBuf> {
        Some(cache::recording_entry(self.context.options.recording_id.as_ref()?).join(name))
    }

    /// Where the cache keeps this binary's debug file or DWARF package.
    fn companion_name(&self, kind: &str) -> Option<PathBuf> {
        if build_id::is_known(self.id()) {
            return Some(cache::build_id_entry(self.id()).join(kind));
        }
        self.in_recording_entry(&format!("{}.{kind}", self.cache_name()))
    }
}
