//! Which functions are the program's own, and which belong to what it runs on.

use std::sync::LazyLock;

use crate::{Dso, Frame, SourceLine};

const C_LIBRARIES: &str = "libc.so libc- libc.musl ld- libm.so libm- libpthread librt.so librt- \
    libdl.so [vdso]";
const RUNTIME_LIBRARIES: &str = "libgcc_s libstdc++ libc++";
/// Prefixes of the functions that a language brings into every program, and of those through which
/// some well-known programs make every wait.
const RUNTIME: [&str; 4] = [
    "std:: __gnu_cxx:: __gthread __rust runtime. internal/ syscall.",
    "os::Platform PlatformEvent:: PlatformMonitor:: PosixSemaphore:: Parker:: JavaCalls:: \
     StubRoutines ObjectMonitor::EnterI ObjectSynchronizer:: SharedRuntime:: Runtime1::",
    "PyCOND_ PyThread_ cfunction_",
    "WaitEventSetWait WaitLatch",
];
/// The binaries of CPython and of the JDK.
const INTERPRETERS: &str = "python libpython libjvm libjava. libjli libnio libnet. libzip.";
const IMPORTERS: [&str; 2] = ["<frozen importlib", "<frozen zipimport"];
const JAVA_LIBRARY: &str = "java. jdk.internal. sun.";
const SCRIPT_START_UP: &str = "Thread._bootstrap Thread._bootstrap_inner Thread.run \
    _run_module_as_main _run_code java.lang.Thread.run java.lang.Thread.runWith";
/// Of Rust's `core` and `alloc`. Programs in C++ have namespaces of those names too.
const RUST_MODULES: &str = "alloc array borrow boxed cell char clone cmp collections convert \
    core_arch f32 f64 ffi fmt future hash hint intrinsics iter mem num ops option panic panicking pin \
    ptr raw_vec rc result slice str string sync task time vec";
/// Without their leading underscores.
const START_UP: &str = "start start_c start_main start_main_impl start_main_stage2 start_call_main \
    start_thread thread_start clone clone3 clone_internal ret_from_fork ret_from_fork_asm kthread \
    execute_native_thread_routine thread_native_entry thread_entry Thread::call_run \
    JavaThread::thread_main_inner runtime.goexit runtime.goexit.abi0 runtime.main \
    runtime.rt0_go.abi0 core::ops::function::FnOnce::call_once";
const SYSTEM_CALL_ENTRIES: &str = "entry_SYSCALL do_syscall_ el0_svc do_el0_svc";
const FAULT_ENTRIES: &str =
    "asm_exc_page_fault exc_page_fault page_fault el0_da el0_ia do_mem_abort";
const INTERRUPT_ENTRIES: &str = "asm_sysvec_ asm_common_interrupt common_interrupt \
    apic_timer_interrupt ret_from_intr el0t_64_irq el1h_64_irq el0_irq";

/// The words of a table above, split once.
macro_rules! words {
    ($($table:expr),+) => {{
        static WORDS: LazyLock<Vec<&str>> =
            LazyLock::new(|| [$($table),+].into_iter().flat_map(str::split_whitespace).collect());
        &WORDS[..]
    }};
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Program,
    /// Of the program, where it has no name.
    Unnamed,
    /// It starts a thread, if it is outermost.
    StartUp {
        is_system: bool,
    },
    /// Of a language's standard library or runtime.
    Runtime,
    /// In Python or Java. [`Company::settle`] turns this role and the next into others.
    Script {
        is_library: bool,
    },
    /// Native code of what runs those.
    Interpreter {
        has_name: bool,
    },
    /// The same, on a stack that has frames of a script.
    Machinery,
    /// Of Python's `import`.
    Importer,
    /// Of the C library.
    Library,
    /// The kernel's function that says why it was entered, or any other.
    Kernel(Option<Entry>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    SystemCall,
    Fault,
    Interrupt,
}

/// One function on a stack, inlined or not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call<'a> {
    pub name: Option<&'a str>,
    pub dso: &'a Dso,
    pub is_kernel: bool,
    pub role: Role,
}

impl<'a> Call<'a> {
    /// Those at a frame, innermost first.
    pub fn all_at(frame: &'a Frame) -> impl DoubleEndedIterator<Item = Self> {
        let inlined = frame.inlined.iter().map(|it| (Some(&*it.name), &it.line));
        let names = inlined.chain([(frame.symbol.as_ref().map(|it| &*it.name), &frame.line)]);
        let (dso, is_kernel) = (&*frame.dso, frame.is_kernel);
        names.map(move |(name, line)| {
            let role = match name.filter(|_| is_script(frame)) {
                Some(name) => Role::of_script(name, line.as_ref()),
                None => Role::of(name, frame),
            };
            Self { name, dso, is_kernel, role }
        })
    }
}

/// What else is on a stack. An interpreter and its library are the program where nothing else is.
#[derive(Clone, Copy, Default)]
pub(super) struct Company {
    pub has_script: bool,
    pub has_own_script: bool,
}

impl Company {
    pub fn of(roles: impl Iterator<Item = Role>) -> Self {
        roles.fold(Self::default(), |company, role| match role {
            Role::Script { is_library } => {
                Self { has_script: true, has_own_script: company.has_own_script || !is_library }
            }
            Role::Importer => Self { has_script: true, ..company },
            _ => company,
        })
    }

    pub fn settle(self, role: Role) -> Role {
        match role {
            Role::Script { is_library: true } if self.has_own_script => Role::Runtime,
            Role::Interpreter { .. } if self.has_script => Role::Machinery,
            Role::Interpreter { has_name: false } => Role::Unnamed,
            Role::Script { .. } | Role::Interpreter { .. } => Role::Program,
            _ => role,
        }
    }

    pub fn settle_all(calls: &mut [Call<'_>]) {
        let company = Self::of(calls.iter().map(|call| call.role));
        calls.iter_mut().for_each(|call| call.role = company.settle(call.role));
    }
}

impl Role {
    fn of_script(name: &str, line: Option<&SourceLine>) -> Self {
        let is_of_python = |file: &str| {
            let below = file.rsplit_once("/python3.").map(|(_, below)| below);
            file.starts_with("<frozen ") || below.is_some_and(|it| !it.contains("-packages/"))
        };
        let is_library = after_any(name, words!(JAVA_LIBRARY)).is_some()
            && line.is_none_or(|line| !line.file.ends_with(".py"))
            || line.is_some_and(|line| is_of_python(&line.file));
        match name {
            // Such as [GIL wait].
            _ if name.starts_with('[') => Self::Program,
            _ if line.is_some_and(|line| after_any(&line.file, &IMPORTERS).is_some()) => {
                Self::Importer
            }
            _ if is_library && words!(SCRIPT_START_UP).contains(&name) => {
                Self::StartUp { is_system: true }
            }
            _ => Self::Script { is_library },
        }
    }

    fn of(name: Option<&str>, frame: &Frame) -> Self {
        let starts = |prefixes: &[&str]| name.is_some_and(|it| after_any(it, prefixes).is_some());
        let is_in = |libraries| after_any(&frame.dso.short_name, libraries).is_some();
        let (is_kernel, is_library) = (frame.is_kernel, is_in(words!(C_LIBRARIES)));
        let is_runtime =
            !is_kernel && (is_in(words!(RUNTIME_LIBRARIES)) || name.is_some_and(is_of_runtime));
        let is_system = is_kernel || is_library || is_runtime;
        // A program may well have a `start` or a `clone` of its own.
        let starts_thread = |name: &str| match public_name(name) {
            plain @ ("start" | "clone" | "kthread") if plain == name => is_system,
            "thread_entry" => is_in(&["libjvm"]),
            plain => words!(START_UP).contains(&plain),
        };
        match name {
            Some(name) if starts_thread(name) => Self::StartUp { is_system },
            _ if is_kernel && starts(words!(SYSTEM_CALL_ENTRIES)) => {
                Self::Kernel(Some(Entry::SystemCall))
            }
            _ if is_kernel && starts(words!(FAULT_ENTRIES)) => Self::Kernel(Some(Entry::Fault)),
            _ if is_kernel && starts(words!(INTERRUPT_ENTRIES)) => {
                Self::Kernel(Some(Entry::Interrupt))
            }
            _ if is_kernel => Self::Kernel(None),
            _ if is_library => Self::Library,
            _ if is_runtime => Self::Runtime,
            _ if is_in(words!(INTERPRETERS)) || frame.dso.path.contains("/lib-dynload/") => {
                Self::Interpreter { has_name: name.is_some() }
            }
            Some(_) => Self::Program,
            None => Self::Unnamed,
        }
    }

    pub fn is_system(self) -> bool {
        matches!(
            self,
            Self::Runtime
                | Self::Machinery
                | Self::Importer
                | Self::Library
                | Self::Kernel(_)
                | Self::StartUp { is_system: true }
        )
    }
}

fn is_of_runtime(name: &str) -> bool {
    let is_standard = |path: &str| {
        let module = after_any(path, &["core::", "alloc::"]).and_then(|it| it.split_once("::"));
        after_any(path, words!(RUNTIME[0], RUNTIME[1], RUNTIME[2], RUNTIME[3])).is_some()
            || module.is_some_and(|(module, _)| words!(RUST_MODULES).contains(&module))
    };
    match name.strip_prefix('<') {
        // A trait of the program's is the program's code, also for a standard type.
        Some(method) => {
            is_standard(method) && method.rsplit_once(" as ").is_none_or(|it| is_standard(it.1))
        }
        // HotSpot's map names all code that it has not compiled so.
        None => name == "Interpreter" || is_standard(name),
    }
}

/// Whether nothing at a frame is the program's, so that it is not the place to change.
pub(crate) fn is_system(frame: &Frame) -> bool {
    frame.is_kernel || Call::all_at(frame).all(|call| call.role.is_system())
}

/// Whether a frame is in Python or Java, which go by the binaries `[Python]` and `[Java]`.
pub(crate) fn is_script(frame: &Frame) -> bool {
    matches!(frame.dso.path.as_bytes(), [b'[', b'A'..=b'Z', ..])
}

/// Whether the innermost function at a frame is of the standard library of Python or Java.
pub(crate) fn is_of_script_library(frame: &Frame) -> bool {
    let innermost = Call::all_at(frame).next().map(|call| call.role);
    matches!(innermost, Some(Role::Script { is_library: true } | Role::Importer))
}

/// Whether a frame stands for no function, as `[truncated]` and `[GIL wait]` do.
pub(crate) fn is_label(frame: &Frame) -> bool {
    let is_bracketed = |name: &str| name.starts_with('[');
    frame.symbol.as_ref().map_or(is_bracketed(&frame.dso.path), |it| is_bracketed(&it.name))
}

pub(super) fn after_any<'a>(name: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))
}

/// `read` for `read@@GLIBC_2.2.5`. A stub keeps its `@plt`.
pub(crate) fn without_version(name: &str) -> &str {
    let is_version = |text: &str| {
        text.starts_with(|c: char| c.is_ascii_uppercase())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
    };
    match name.rsplit_once('@') {
        Some((plain, version)) if is_version(version) => plain.trim_end_matches('@'),
        _ => name,
    }
}

/// What a program calls a function of the C library: `read` for `__GI___libc_read`.
pub(super) fn public_name(name: &str) -> &str {
    let name = without_version(name).trim_start_matches("__GI_").trim_start_matches('_');
    name.strip_prefix("libc_").unwrap_or(name)
}
