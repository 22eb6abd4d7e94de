//! All that unwinding knows about each architecture.

use object::elf;

use super::Goroutine;

/// Enough for the general registers of both machines, in DWARF's numbering.
pub(super) const REGISTER_COUNT: usize = 32;
/// Stands for the program counter in the tables below.
const PC: u8 = 0xfe;
const OTHER: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    X86_64,
    Aarch64,
}

pub(super) struct Description {
    pub elf: elf::Machine,
    pub vendor: gimli::Vendor,
    /// The DWARF number of each register, in perf's order.
    perf_order: &'static [u8],
    perf_mask: u64,
    pub stack_pointer: u8,
    pub frame_pointer: u8,
    /// Where a call leaves the return address, if not on the stack.
    pub link_register: Option<u8>,
    /// The number by which expressions read the program counter.
    pub program_counter: u16,
    /// Clears the pointer authentication code of a return address.
    pub address_mask: u64,
    /// The code that returns from a signal handler.
    pub sigreturn: &'static [u8],
    /// System calls that start a thread, where C libraries have no tables. Each comes with the
    /// distance from its start to the last place at which its result still tells parent from child.
    pub clones: &'static [(&'static [u8], u64)],
    /// Where the interrupted registers start, from the stack pointer of that code, and their order.
    pub signal_registers: (u64, &'static [u8]),
}

const X86_64: Description = Description {
    elf: elf::EM_X86_64,
    vendor: gimli::Vendor::Default,
    perf_order: &[
        0, 3, 2, 1, 4, 5, 6, 7, PC, OTHER, OTHER, OTHER, OTHER, OTHER, OTHER, OTHER, 8, 9, 10, 11,
        12, 13, 14, 15,
    ],
    // The kernel refuses DS, ES, FS and GS.
    perf_mask: 0xff_0fff,
    stack_pointer: 7,
    frame_pointer: 6,
    link_register: None,
    program_counter: 16,
    address_mask: u64::MAX,
    // mov $15, %rax; syscall
    sigreturn: &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
    clones: &[
        // glibc: mov $56 or $435, %eax; syscall
        (&[0xb8, 0x38, 0, 0, 0, 0x0f, 0x05], 20),
        (&[0xb8, 0xb3, 0x01, 0, 0, 0x0f, 0x05], 20),
        // musl: sub $8, %rsi; mov %rcx, (%rsi); syscall
        (&[0x48, 0x83, 0xee, 0x08, 0x48, 0x89, 0x0e, 0x0f, 0x05], 15),
    ],
    signal_registers: (40, &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, PC]),
};

const AARCH64_ORDER: &[u8] = &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,
    26, 27, 28, 29, 30, 31, PC,
];

const AARCH64: Description = Description {
    elf: elf::EM_AARCH64,
    vendor: gimli::Vendor::AArch64,
    perf_order: AARCH64_ORDER,
    perf_mask: (1 << 33) - 1,
    stack_pointer: 31,
    frame_pointer: 29,
    link_register: Some(30),
    program_counter: 32,
    address_mask: (1 << 48) - 1,
    // mov x8, #139; svc #0
    sigreturn: &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4],
    clones: &[],
    // After siginfo, the head of ucontext and the fault address.
    signal_registers: (128 + 176 + 8, AARCH64_ORDER),
};

impl Machine {
    pub const HOST: Option<Self> = if cfg!(target_arch = "x86_64") {
        Some(Self::X86_64)
    } else if cfg!(target_arch = "aarch64") {
        Some(Self::Aarch64)
    } else {
        None
    };

    /// From the name that `uname -m` gives.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "x86_64" | "amd64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::Aarch64),
            _ => None,
        }
    }

    /// The `sample_regs_user` that unwinding wants.
    pub fn perf_register_mask(self) -> u64 {
        self.description().perf_mask
    }

    /// The bit of the link register in `sample_regs_user`, or 0 if there is none.
    pub fn perf_link_mask(self) -> u64 {
        self.description().link_register.map_or(0, |register| 1 << register)
    }

    /// A return address without its pointer authentication code.
    pub fn code_address(self, word: u64) -> u64 {
        word & self.description().address_mask
    }

    #[inline]
    pub(super) fn description(self) -> &'static Description {
        match self {
            Self::X86_64 => &X86_64,
            Self::Aarch64 => &AARCH64,
        }
    }
}

impl Description {
    /// Where a signal frame holds the program counter, the stack pointer and the frame pointer.
    pub fn signal_offsets(&self) -> [i32; 3] {
        let (start, order) = self.signal_registers;
        [PC, self.stack_pointer, self.frame_pointer].map(|register| {
            let index = order.iter().take_while(|&&other| other != register).count();
            start as i32 + index as i32 * 8
        })
    }
}

/// What a walk's first address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Top,
    /// These two are where another walk has stopped.
    ReturnAddress,
    UnderSignal,
}

/// The registers of one frame, as far as they are known.
#[derive(Clone, Debug)]
pub struct Registers {
    pub(super) machine: Machine,
    pub(super) pc: u64,
    pub(super) place: Place,
    values: [u64; REGISTER_COUNT],
    known: u32,
    /// The result of a search for the thread's goroutine, if there was one. Only BPF can search.
    pub(super) goroutine: Option<Option<Goroutine>>,
}

impl Registers {
    /// From a sample's user registers. `None` without a program counter and a stack pointer.
    pub fn from_perf(
        machine: Machine,
        mask: u64,
        values: impl IntoIterator<Item = u64>,
    ) -> Option<Self> {
        let order = machine.description().perf_order.iter().enumerate();
        let sampled = order.filter(|(bit, _)| mask >> bit & 1 != 0).map(|(_, &register)| register);
        Self::collect(machine, sampled.zip(values))
    }

    pub fn minimal(machine: Machine, pc: u64, sp: u64, fp: u64) -> Self {
        let mut registers = Self {
            machine,
            pc,
            place: Place::Top,
            values: [0; REGISTER_COUNT],
            known: 0,
            goroutine: None,
        };
        registers.reset(pc, sp, Some(fp));
        registers
    }

    /// Forgets all other registers.
    #[inline]
    pub(super) fn reset(&mut self, pc: u64, sp: u64, fp: Option<u64>) {
        (self.pc, self.known) = (pc, 0);
        self.set(self.machine.description().stack_pointer, Some(sp));
        self.set(self.machine.description().frame_pointer, fp);
    }

    pub fn place(&self) -> Place {
        self.place
    }

    pub fn at(self, place: Place) -> Self {
        Self { place, ..self }
    }

    /// Does nothing on a machine that has none.
    pub fn with_link_register(mut self, value: u64) -> Self {
        if let Some(register) = self.machine.description().link_register {
            self.set(register, Some(value));
        }
        self
    }

    pub fn with_goroutine(self, goroutine: Option<Goroutine>) -> Self {
        Self { goroutine: Some(goroutine), ..self }
    }

    pub(super) fn collect(
        machine: Machine,
        values: impl Iterator<Item = (u8, u64)>,
    ) -> Option<Self> {
        let mut registers = Self {
            machine,
            pc: 0,
            place: Place::Top,
            values: [0; REGISTER_COUNT],
            known: 0,
            goroutine: None,
        };
        let mut pc = None;
        for (register, value) in values {
            match register {
                PC => pc = Some(value),
                OTHER => {}
                _ => registers.set(register, Some(value)),
            }
        }
        registers.pc = pc?;
        registers.get(machine.description().stack_pointer).map(|_| registers)
    }

    #[inline]
    pub fn pc(&self) -> u64 {
        self.pc
    }

    #[inline]
    pub fn sp(&self) -> u64 {
        self.values[usize::from(self.machine.description().stack_pointer)]
    }

    pub fn fp(&self) -> Option<u64> {
        self.get(self.machine.description().frame_pointer)
    }

    /// By its DWARF number.
    #[inline]
    pub fn get(&self, register: u8) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known >> register & 1 != 0)
    }

    #[inline]
    pub(super) fn set(&mut self, register: u8, value: Option<u64>) {
        self.values[usize::from(register)] = value.unwrap_or(0);
        self.known = self.known & !(1 << register) | u32::from(value.is_some()) << register;
    }
}
