//! `perf_event_attr`, and the event that it describes.

use crate::TooShort;
use crate::cursor::Cursor;

/// Values of [`Attr::kind`].
pub mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HW_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

/// Values of [`Attr::config`] for software events.
pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    pub const DUMMY: u64 = 9;
    pub const BPF_OUTPUT: u64 = 10;
}

/// Bits of [`Attr::flags`].
pub mod flag {
    pub const DISABLED: u64 = 1 << 0;
    pub const INHERIT: u64 = 1 << 1;
    pub const PINNED: u64 = 1 << 2;
    pub const EXCLUSIVE: u64 = 1 << 3;
    pub const EXCLUDE_USER: u64 = 1 << 4;
    pub const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub const EXCLUDE_HV: u64 = 1 << 6;
    pub const EXCLUDE_IDLE: u64 = 1 << 7;
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const FREQ: u64 = 1 << 10;
    pub const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub const TASK: u64 = 1 << 13;
    pub const WATERMARK: u64 = 1 << 14;
    pub const PRECISE_IP_SHIFT: u32 = 15;
    pub const PRECISE_IP: u64 = 3 << PRECISE_IP_SHIFT;
    pub const MMAP_DATA: u64 = 1 << 17;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const EXCLUDE_HOST: u64 = 1 << 19;
    pub const EXCLUDE_GUEST: u64 = 1 << 20;
    pub const EXCLUDE_CALLCHAIN_KERNEL: u64 = 1 << 21;
    pub const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const CONTEXT_SWITCH: u64 = 1 << 26;
    pub const WRITE_BACKWARD: u64 = 1 << 27;
    pub const NAMESPACES: u64 = 1 << 28;
    pub const KSYMBOL: u64 = 1 << 29;
    pub const BPF_EVENT: u64 = 1 << 30;
    pub const CGROUP: u64 = 1 << 32;
    pub const TEXT_POKE: u64 = 1 << 33;
    pub const BUILD_ID: u64 = 1 << 34;
    pub const DEFER_CALLCHAIN: u64 = 1 << 38;
    pub const DEFER_OUTPUT: u64 = 1 << 39;
}

/// Bits of [`Attr::sample_type`].
pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const WEIGHT: u64 = 1 << 14;
    pub const DATA_SRC: u64 = 1 << 15;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const TRANSACTION: u64 = 1 << 17;
    pub const REGS_INTR: u64 = 1 << 18;
    pub const PHYS_ADDR: u64 = 1 << 19;
    pub const AUX: u64 = 1 << 20;
    pub const CGROUP: u64 = 1 << 21;
    pub const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub const WEIGHT_STRUCT: u64 = 1 << 24;
}

/// Bits of [`Attr::read_format`].
pub mod read_format {
    pub const TOTAL_TIME_ENABLED: u64 = 1 << 0;
    pub const TOTAL_TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

/// The kernel's `perf_event_attr`. A union goes by the name of its first member.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attr {
    pub kind: u32,
    pub config: u64,
    /// The frequency, under [`flag::FREQ`].
    pub sample_period: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub flags: u64,
    /// Bytes, under [`flag::WATERMARK`].
    pub wakeup_events: u32,
    pub bp_type: u32,
    pub config1: u64,
    pub config2: u64,
    pub branch_sample_type: u64,
    pub sample_regs_user: u64,
    pub sample_stack_user: u32,
    pub clockid: i32,
    pub sample_regs_intr: u64,
    pub aux_watermark: u32,
    pub sample_max_stack: u16,
    pub aux_sample_size: u32,
    pub aux_action: u32,
    pub sig_data: u64,
    pub config3: u64,
}

impl Attr {
    /// A software event whose samples dwell makes itself, for a recording whose other events are
    /// like this one. They hold `fields` besides the usual ones.
    pub(crate) fn companion(&self, config: u64, config1: u64, fields: u64) -> Self {
        let always = field::IDENTIFIER | field::IP | field::TID | field::TIME | field::PERIOD;
        Self {
            kind: kind::SOFTWARE,
            config,
            config1,
            sample_period: 1,
            sample_type: always | fields | self.sample_type & (field::CPU | field::CGROUP),
            flags: self.flags & (flag::SAMPLE_ID_ALL | flag::USE_CLOCKID),
            clockid: self.clockid,
            ..Self::default()
        }
    }

    const FIRST_SIZE: usize = 64;
    /// The size that we store: perf 6.1 refuses a file with a longer attr.
    pub const FILE_SIZE: usize = 128;
    /// The size that holds every field we know.
    pub const FULL_SIZE: usize = 136;

    #[inline]
    pub fn has_flag(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    pub fn set_flag(&mut self, flag: u64, on: bool) {
        self.flags = if on { self.flags | flag } else { self.flags & !flag };
    }

    /// Whether samples carry any of these [`field`]s.
    #[inline]
    pub fn samples(&self, fields: u64) -> bool {
        self.sample_type & fields != 0
    }

    #[inline]
    pub fn is_software(&self, config: u64) -> bool {
        self.kind == kind::SOFTWARE && self.config == config
    }

    /// Reads an attr of any age: missing fields are zero, and newer ones are ignored.
    pub(crate) fn parse(bytes: &[u8], swapped: bool) -> Result<Self, TooShort> {
        if bytes.len() < Self::FIRST_SIZE {
            return Err(TooShort);
        }
        let mut whole = [0; Self::FULL_SIZE];
        let known = bytes.len().min(Self::FULL_SIZE);
        whole[..known].copy_from_slice(&bytes[..known]);
        let mut fields = Cursor::with_order(&whole, swapped);
        let (kind, _size) = (fields.u32()?, fields.u32()?);
        Ok(Self {
            kind,
            config: fields.u64()?,
            sample_period: fields.u64()?,
            sample_type: fields.u64()?,
            read_format: fields.u64()?,
            flags: fields.u64().map(|bits| if swapped { mirror_flags(bits) } else { bits })?,
            wakeup_events: fields.u32()?,
            bp_type: fields.u32()?,
            config1: fields.u64()?,
            config2: fields.u64()?,
            branch_sample_type: fields.u64()?,
            sample_regs_user: fields.u64()?,
            sample_stack_user: fields.u32()?,
            clockid: fields.i32()?,
            sample_regs_intr: fields.u64()?,
            aux_watermark: fields.u32()?,
            sample_max_stack: (fields.u16()?, fields.u16()?).0,
            aux_sample_size: fields.u32()?,
            aux_action: fields.u32()?,
            sig_data: fields.u64()?,
            config3: fields.u64()?,
        })
    }

    /// The length of the attr that starts `bytes`, by its own size field.
    pub(crate) fn stored_size(bytes: &[u8], swapped: bool) -> Result<usize, TooShort> {
        let size = Cursor::with_order(bytes.get(4..).ok_or(TooShort)?, swapped).u32()? as usize;
        Ok(if size == 0 { Self::FIRST_SIZE } else { size })
    }

    /// The kernel's layout in this machine's byte order, cut or zero-padded to `size` bytes.
    pub fn to_bytes(&self, size: usize) -> Vec<u8> {
        let mut out = Vec::with_capacity(Self::FULL_SIZE);
        out.extend(self.kind.to_ne_bytes());
        out.extend((size as u32).to_ne_bytes());
        for word in
            [self.config, self.sample_period, self.sample_type, self.read_format, self.flags]
        {
            out.extend(word.to_ne_bytes());
        }
        out.extend(self.wakeup_events.to_ne_bytes());
        out.extend(self.bp_type.to_ne_bytes());
        for word in [self.config1, self.config2, self.branch_sample_type, self.sample_regs_user] {
            out.extend(word.to_ne_bytes());
        }
        out.extend(self.sample_stack_user.to_ne_bytes());
        out.extend(self.clockid.to_ne_bytes());
        out.extend(self.sample_regs_intr.to_ne_bytes());
        out.extend(self.aux_watermark.to_ne_bytes());
        out.extend(self.sample_max_stack.to_ne_bytes());
        out.extend([0; 2]);
        out.extend(self.aux_sample_size.to_ne_bytes());
        out.extend(self.aux_action.to_ne_bytes());
        out.extend(self.sig_data.to_ne_bytes());
        out.extend(self.config3.to_ne_bytes());
        out.resize(size, 0);
        out
    }
}

/// A big-endian compiler lays bit fields out from the top bit down, each field unreversed.
fn mirror_flags(bits: u64) -> u64 {
    let precise = (bits >> (62 - flag::PRECISE_IP_SHIFT)) & 3;
    bits.reverse_bits() & !flag::PRECISE_IP | precise << flag::PRECISE_IP_SHIFT
}

/// One event of a recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub attr: Attr,
    /// The ids by which records refer to it: one for each descriptor that was opened.
    pub ids: Vec<u64>,
    pub name: String,
}
