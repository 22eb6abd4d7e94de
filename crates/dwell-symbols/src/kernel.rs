//! The kernel and its modules.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use dwell_format::text::hex;

use crate::build_id;
use crate::cache::{self, Member};
use crate::context::Context;
use crate::elf::{Contents, SymbolLoader};
use crate::image::Image;
use crate::kallsyms::{self, Kallsyms};
use crate::table::SymbolTable;
use crate::{Code, SourceInfo, Symbol};

const NAME: &str = "[kernel.kallsyms]";

pub(crate) struct Kernel {
    context: Arc<Context>,
    build_id: Vec<u8>,
    reference: Option<(String, u64)>,
    vmlinux: Image,
    /// Each shift is what to subtract from a recorded address to get the file's.
    kallsyms: OnceLock<Option<(Arc<Kallsyms>, u64)>>,
    vmlinux_shift: OnceLock<Option<u64>>,
    explained: OnceLock<()>,
}

impl Kernel {
    pub fn new(context: Arc<Context>, build_id: Vec<u8>, reference: Option<(String, u64)>) -> Self {
        let mut paths = Vec::from_iter(context.options.vmlinux.clone());
        // Without a build id, only a file that the user chose is trusted.
        if let Some(release) =
            context.options.os_release.as_ref().filter(|_| build_id::is_known(&build_id))
        {
            let debug = context.debug_directory();
            paths.extend([
                debug.join(format!("boot/vmlinux-{release}")),
                debug.join(format!("lib/modules/{release}/vmlinux")),
                context.rooted(Path::new(&format!("/boot/vmlinux-{release}"))),
                context.rooted(Path::new(&format!("/lib/modules/{release}/build/vmlinux"))),
            ]);
        }
        Self {
            vmlinux: Image::kernel(context.clone(), NAME.into(), build_id.clone(), paths),
            context,
            build_id,
            reference: reference.filter(|(_, address)| *address != 0),
            kallsyms: OnceLock::new(),
            vmlinux_shift: OnceLock::new(),
            explained: OnceLock::new(),
        }
    }

    /// Address space layout randomisation moves the whole kernel by one amount at each boot.
    fn shift(&self, symbols: &SymbolTable) -> Option<u64> {
        symbols.first_address_from(0)?;
        match &self.reference {
            Some((name, address)) => Some(address.wrapping_sub(symbols.address_of(name)?)),
            None => Some(0),
        }
    }

    fn is_running(&self) -> bool {
        if build_id::is_known(&self.build_id) {
            return build_id::kernel_build_id()
                .is_some_and(|id| build_id::same(&id, &self.build_id));
        }
        self.context.runs_recorded_release()
    }

    fn kallsyms(&self) -> Option<&(Arc<Kallsyms>, u64)> {
        let (context, id) = (&self.context, &self.build_id);
        let load = |path: &PathBuf| {
            context.diagnostics.looked(NAME, path.display(), "no addresses that fit");
            let kallsyms = context.kallsyms.get(path)?;
            let shift = self.shift(&kallsyms.kernel)?;
            Some((kallsyms, shift))
        };
        let find = || {
            if let Some(path) = &context.options.kallsyms {
                return load(path);
            }
            if let Some(path) = &context.options.vmlinux {
                if self.vmlinux.main().is_some_and(|elf| elf.path == *path)
                    && self.vmlinux_shift().is_some()
                {
                    return None;
                }
                let unusable = format!("{} has no symbols", path.display());
                let cause = self.vmlinux.rejection().unwrap_or(&unusable);
                context.diagnostics.warn(format!("{cause}, so --vmlinux is not used"));
            }
            let mut paths = Vec::from_iter(context.cached_for_recording(cache::KALLSYMS));
            // A copy from any boot will do if it can be shifted, and reads faster than /proc.
            if let Some(cache) = context.options.cache.as_ref().filter(|_| self.reference.is_some())
            {
                paths.extend(cache.any_kallsyms(id));
            }
            paths.extend(self.is_running().then(|| kallsyms::RUNNING.into()));
            paths.extend(context.cached_by_perf(id, "kallsyms"));
            paths.iter().find_map(load)
        };
        self.kallsyms.get_or_init(find).as_ref()
    }

    fn vmlinux_shift(&self) -> Option<u64> {
        *self.vmlinux_shift.get_or_init(|| self.shift(self.vmlinux.symbols()))
    }

    pub fn preload(&self) {
        self.kallsyms();
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol> {
        let (symbols, shift) = if let Some((kallsyms, shift)) = self.kallsyms() {
            (&kallsyms.kernel, *shift)
        } else if let Some(shift) = self.vmlinux_shift() {
            (self.vmlinux.symbols(), shift)
        } else {
            self.explained.get_or_init(|| self.explain_absence());
            return None;
        };
        let Symbol { name, start } = symbols.find(address.wrapping_sub(shift))?;
        Some(Symbol { name, start: start.wrapping_add(shift) })
    }

    /// As it was built. The kernel patches some instructions when it boots.
    pub fn code(&self, address: u64) -> Result<Code, String> {
        let image = self.vmlinux.main().and_then(|main| Some((main, self.vmlinux_shift()?)));
        let (main, shift) = image
            .ok_or("the kernel's code is in its image, with symbols; name that with --vmlinux")?;
        let code = self.vmlinux.code_at_address(main, address.wrapping_sub(shift))?;
        Ok(Code { offset: address, ..code })
    }

    /// A vmlinux is hundreds of megabytes, so none is downloaded for lines alone.
    pub fn source(&self, address: u64) -> Option<SourceInfo> {
        if self.kallsyms().is_some() {
            self.vmlinux.local_file_with_dwarf()?;
        }
        self.vmlinux.source_at_address(address.wrapping_sub(self.vmlinux_shift()?))
    }

    fn explain_absence(&self) {
        let cause = if let Some(path) = &self.context.options.kallsyms {
            let reference = self.reference.as_ref().map_or("any function", |(name, _)| name);
            format!(
                "{} has no address for {reference}; copy /proc/kallsyms as root",
                path.display()
            )
        } else if self.is_running() {
            "/proc/kallsyms hides its addresses; run as root, or set kernel.kptr_restrict to 0 and \
             kernel.perf_event_paranoid to 1"
                .into()
        } else {
            let id = build_id::is_known(&self.build_id)
                .then(|| format!("build id {}", hex(&self.build_id)));
            match id.or_else(|| self.context.options.os_release.clone()) {
                Some(kernel) => format!("the recorded kernel ({kernel}) is not the one running; use --kallsyms or --vmlinux"),
                None => "the recording does not say which kernel ran; if it is this one, use --kallsyms /proc/kallsyms".into(),
            }
        };
        self.context.diagnostics.found_no_names(NAME);
        self.context.diagnostics.warn(format!("kernel frames have no names: {cause}"));
    }

    pub fn members(&self) -> Vec<Member> {
        match self.kallsyms.get() {
            Some(Some((kallsyms, _))) => Vec::from_iter(kallsyms_member(&self.context, kallsyms)),
            _ => self.vmlinux.members(),
        }
    }
}

fn kallsyms_member(context: &Context, kallsyms: &Kallsyms) -> Option<Member> {
    let name = cache::recording_entry(context.options.recording_id.as_ref()?).join(cache::KALLSYMS);
    let text = kallsyms::read(&kallsyms.path).ok()??;
    Some(Member::new(name, Path::new(NAME), Arc::new(Contents::Memory(text))))
}

pub(crate) struct Module {
    context: Arc<Context>,
    /// As kallsyms spells it.
    name: String,
    build_id: Vec<u8>,
    start: u64,
    file: Image,
    symbols: OnceLock<ModuleSymbols>,
}

enum ModuleSymbols {
    Kallsyms(Arc<Kallsyms>),
    File(SymbolTable),
}

impl Module {
    pub fn new(
        context: Arc<Context>,
        name: &str,
        path: PathBuf,
        build_id: Vec<u8>,
        start: u64,
    ) -> Self {
        let name = name.trim_matches(['[', ']']).replace('-', "_");
        let file = Image::kernel(context.clone(), path, build_id.clone(), Vec::new());
        Self { context, name, build_id, start, file, symbols: OnceLock::new() }
    }

    fn load(&self) -> ModuleSymbols {
        let context = &self.context;
        let is_loaded = if build_id::is_known(&self.build_id) {
            build_id::module_build_id(&self.name)
                .is_some_and(|id| build_id::same(&id, &self.build_id))
        } else {
            context.runs_recorded_release()
        };
        let paths = [
            context.options.kallsyms.clone(),
            context.cached_for_recording(cache::KALLSYMS),
            is_loaded.then(|| kallsyms::RUNNING.into()),
        ];
        // A module moves each time it is loaded, so a list counts only if it has it where it was.
        let has_module_here = |kallsyms: &Arc<Kallsyms>| {
            let symbols = kallsyms.modules.get(self.name.as_bytes());
            let first = symbols.and_then(|symbols| symbols.first_address_from(self.start));
            first.is_some_and(|first| first - self.start < 4096)
        };
        let mut lists = paths.iter().flatten().filter_map(|path| context.kallsyms.get(path));
        if let Some(kallsyms) = lists.find(has_module_here) {
            return ModuleSymbols::Kallsyms(kallsyms);
        }
        let mut loader = SymbolLoader::default();
        match self.file.file_with_symtab() {
            Some(elf) => loader.add_module(elf, self.start),
            None if self.file.rejection().is_some() => self.file.explain_absence(),
            None => {
                context.diagnostics.missing(format_args!("[{}]", self.name));
                self.file.list_search();
            }
        }
        ModuleSymbols::File(loader.finish())
    }

    pub fn symbol(&self, address: u64) -> Option<Symbol> {
        match self.symbols.get_or_init(|| self.load()) {
            ModuleSymbols::Kallsyms(kallsyms) => {
                kallsyms.modules.get(self.name.as_bytes())?.find(address)
            }
            ModuleSymbols::File(symbols) => symbols.find(address),
        }
    }

    pub fn members(&self) -> Vec<Member> {
        match self.symbols.get() {
            Some(ModuleSymbols::Kallsyms(kallsyms)) => {
                Vec::from_iter(kallsyms_member(&self.context, kallsyms))
            }
            _ => self.file.members(),
        }
    }
}
