//! An ELF binary together with its debug files.

mod companions;
mod go;
mod lines;
mod members;
mod scopes;
mod search;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use self::lines::Lines;
use self::search::Main;
use crate::context::Context;
use crate::debuginfod::Artifact;
use crate::diagnostics::lock;
use crate::elf::{Elf, Plt, SymbolLoader};
use crate::table::SymbolTable;
use crate::unwind::Tables;
use crate::{Code, MappedFile, Seen, SourceInfo, Symbol, build_id, code};

/// How many other paths of the same bytes are remembered.
const MOST_TWINS: usize = 16;
/// No entry of a procedure linkage table is longer.
const LONGEST_STUB: u64 = 32;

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
    pub path: PathBuf,
    /// As recorded.
    pub build_id: Vec<u8>,
    /// Where else the file may be, tried first.
    other_paths: Vec<PathBuf>,
    /// The other recorded paths that held the same bytes.
    twins: Mutex<Vec<PathBuf>>,
    /// What the recording's note says of the file.
    seen: Option<Seen>,
    main: OnceLock<Main>,
    /// The other files on this machine that match.
    companions: OnceLock<Vec<Elf>>,
    downloaded: OnceLock<Option<Elf>>,
    symbols: OnceLock<SymbolTable>,
    variables: OnceLock<SymbolTable>,
    plt: OnceLock<Plt>,
    lines: OnceLock<Option<Lines>>,
    go_table: OnceLock<Option<crate::go::Table>>,
    eh_frame: OnceLock<Option<Tables>>,
    debug_frame: OnceLock<Option<Tables>>,
}

impl Image {
    pub fn file(
        context: Arc<Context>,
        path: PathBuf,
        build_id: Vec<u8>,
        inode: u64,
        seen: Option<Seen>,
    ) -> Self {
        Self { seen, ..Self::new(context, Place::File { inode }, path, build_id) }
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
            twins: Mutex::default(),
            seen: None,
            main: OnceLock::new(),
            companions: OnceLock::new(),
            downloaded: OnceLock::new(),
            symbols: OnceLock::new(),
            variables: OnceLock::new(),
            plt: OnceLock::new(),
            lines: OnceLock::new(),
            go_table: OnceLock::new(),
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
        }
    }

    /// Another path at which the recording has these bytes.
    pub fn add_path(&self, path: &Path) {
        let mut twins = lock(&self.twins);
        if path != self.path && twins.len() < MOST_TWINS && !twins.iter().any(|twin| twin == path) {
            twins.push(path.into());
        }
    }

    pub fn supply(&self, file: File) {
        self.main.get_or_init(|| {
            self.main_from(Elf::from_file(file, &self.path, &self.context.diagnostics))
        });
    }

    pub fn supply_mapped(&self, file: &MappedFile) {
        let parse = || Elf::parse(file.contents.clone(), &self.path, &self.context.diagnostics);
        self.main.get_or_init(|| Main::supplied(parse().ok(), file.fingerprint));
    }

    pub fn awaits_file(&self) -> bool {
        self.main.get().is_none()
    }

    /// Whether the file was looked for, and not found.
    pub fn was_missed(&self) -> bool {
        self.main.get().is_some_and(|main| main.elf.is_none())
    }

    /// The file that was mapped, or a copy of it.
    pub fn main(&self) -> Option<&Elf> {
        self.search().elf.as_ref()
    }

    fn search(&self) -> &Main {
        self.main.get_or_init(|| self.find_main())
    }

    /// The id that debug files must have.
    fn id(&self) -> &[u8] {
        self.main().map_or(build_id::unpadded(&self.build_id), |main| &main.build_id)
    }

    fn local_files(&self) -> impl DoubleEndedIterator<Item = &Elf> {
        self.main().into_iter().chain(self.companions.get_or_init(|| self.find_companions()))
    }

    fn downloaded(&self) -> Option<&Elf> {
        let fetch = || {
            let elf = self.context.debuginfod.fetch(self.id(), Artifact::DebugInfo, &self.path)?;
            let first_with_symbols = self.local_files().find(|elf| elf.symtab_size() > 0);
            self.is_of_same_build(&elf, first_with_symbols).then_some(elf)
        };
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
        self.symbols.get_or_init(|| self.load_symbols(SymbolLoader::default()))
    }

    fn load_symbols(&self, mut loader: SymbolLoader) -> SymbolTable {
        if let Some(elf) = self.file_with_symtab() {
            loader.add(elf);
        } else if let Some(main) = self.main() {
            loader.add(main);
            // MiniDebugInfo holds the functions that the dynamic table lacks.
            let open = |bytes| Elf::from_bytes(bytes, &main.path, &self.context.diagnostics).ok();
            if let Some(mini) = main.read_named(".gnu_debugdata").and_then(open) {
                loader.add(&mini);
            }
        }
        loader.finish()
    }

    pub fn variable(&self, offset: u64, distance: i64) -> Option<(Arc<str>, u64)> {
        let address = self.address_of(offset)?.checked_add_signed(distance)?;
        let variables =
            self.variables.get_or_init(|| self.load_symbols(SymbolLoader::of_variables()));
        variables.find(address).map(|Symbol { name, start }| (name, address - start))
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
        let Some(Symbol { name, start }) =
            in_plt.or_else(|| Some(self.symbol_with_end(address)?.0))
        else {
            // Offset 0 is asked for only to have the symbols loaded.
            if self.context.diagnostics.lists_searches()
                && offset != 0
                && self.file_with_symtab().is_none()
            {
                self.list_search();
            }
            return None;
        };
        Some(Symbol { name, start: offset.saturating_sub(address.wrapping_sub(start)) })
    }

    /// A full symbol table comes before Go's own, so that the names are those that perf shows.
    fn symbol_with_end(&self, address: u64) -> Option<(Symbol, u64)> {
        let in_go_table = || {
            self.main().filter(|main| main.is_go && self.file_with_symtab().is_none())?;
            let function = self.go_function(address)?;
            let end = function.frame_sizes().last().map_or(function.code.end, |(code, _)| code.end);
            Some((function.symbol().filter(|_| address < end)?, end))
        };
        in_go_table().or_else(|| self.symbols().find_with_end(address))
    }

    pub fn code(&self, offset: u64) -> Result<Code, String> {
        let missing = || match self.rejection() {
            Some(rejection) => format!("{rejection}, and the cache has no copy"),
            None => format!("{} is gone, and the cache has no copy", self.path.display()),
        };
        let main = self.main().ok_or_else(missing)?;
        let address = main.address_of(offset).ok_or("it lies outside its binary's code")?;
        if main.plt_section(address).is_none() {
            return self.code_at_address(main, address);
        }
        let is_of_stub = |at: &u64| self.symbol(offset + at).is_some_and(|it| it.start == offset);
        code::read(main, address, (0..LONGEST_STUB).take_while(is_of_stub).count() as u64)
    }

    /// `main` is this image's.
    pub fn code_at_address(&self, main: &Elf, address: u64) -> Result<Code, String> {
        let symbol = self.symbol_with_end(address).filter(|(it, _)| it.start == address);
        let (_, end) =
            symbol.ok_or_else(|| format!("{} has no symbol for it", main.path.display()))?;
        let options = &self.context.options;
        let files = [&main.path, &self.context.rooted(&self.path)].map(|it| code::written_at(it));
        let times = files.into_iter().chain([options.started_at, options.recorded_at]);
        Ok(Code { built_by: times.flatten().min(), ..code::read(main, address, end - address)? })
    }

    pub fn source(&self, offset: u64) -> Option<SourceInfo> {
        self.source_at_address(self.address_of(offset)?)
    }

    pub fn source_at_address(&self, address: u64) -> Option<SourceInfo> {
        let in_go_table = self.go_function(address).and_then(|it| it.source_at(address));
        in_go_table.or_else(|| self.lines()?.find(self, address))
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
}
