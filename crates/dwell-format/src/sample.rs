//! Sample records, as views that borrow their bytes.

use crate::attr::{field, read_format};
use crate::cursor::{Cursor, pad, put_words};
use crate::record::{self, Record, kind, put_pair};
use crate::{Attr, TooShort};

pub(crate) const BRANCH_HW_INDEX: u64 = 1 << 17;
pub(crate) const BRANCH_COUNTERS: u64 = 1 << 19;

/// 64-bit words at any alignment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Words<'a>(&'a [[u8; 8]]);

impl<'a> Words<'a> {
    pub fn new(words: &'a [u64]) -> Self {
        Self::from_bytes(zerocopy::IntoBytes::as_bytes(words))
    }

    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self(bytes.as_chunks().0)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0.as_flattened()
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<u64> {
        self.0.get(index).map(|word| u64::from_ne_bytes(*word))
    }

    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = u64> + ExactSizeIterator + Clone + 'a {
        self.0.iter().map(|word| u64::from_ne_bytes(*word))
    }
}

/// One value for each bit of the attr's register mask, lowest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers<'a> {
    /// 0 when there are none, 1 for a 32-bit task, 2 for a 64-bit one.
    pub abi: u64,
    pub values: Words<'a>,
}

/// A field that the event does not record is zero or empty, except where noted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample<'a> {
    pub misc: u16,
    pub id: u64,
    pub ip: u64,
    /// -1 when not recorded, like `tid`.
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub addr: u64,
    pub stream_id: u64,
    pub cpu: u32,
    /// The attr's period when not recorded.
    pub period: u64,
    /// See [`Sample::counters`].
    pub read: Words<'a>,
    pub callchain: Words<'a>,
    pub raw: &'a [u8],
    /// With its leading count.
    pub branch_stack: Words<'a>,
    pub user_registers: Registers<'a>,
    /// The bytes that the kernel could copy.
    pub user_stack: &'a [u8],
    /// The bytes that it had room for. A stack that fills them may go on.
    pub user_stack_room: u64,
    pub weight: u64,
    pub data_src: u64,
    pub transaction: u64,
    pub interrupt_registers: Registers<'a>,
    pub phys_addr: u64,
    pub cgroup: u64,
    pub data_page_size: u64,
    pub code_page_size: u64,
    pub aux: &'a [u8],
}

impl<'a> Sample<'a> {
    #[inline(always)]
    pub fn parse(attr: &Attr, record: Record<'a>) -> Result<Self, TooShort> {
        let mut fields = Cursor::new(record.body());
        let word =
            |fields: &mut Cursor<'a>, bit| if attr.samples(bit) { fields.u64() } else { Ok(0) };
        let mut sample = Self { misc: record.misc, pid: -1, tid: -1, ..Self::default() };
        sample.id = word(&mut fields, field::IDENTIFIER)?;
        sample.ip = word(&mut fields, field::IP)?;
        if attr.samples(field::TID) {
            (sample.pid, sample.tid) = (fields.i32()?, fields.i32()?);
        }
        sample.time = word(&mut fields, field::TIME)?;
        sample.addr = word(&mut fields, field::ADDR)?;
        if attr.samples(field::ID) {
            sample.id = fields.u64()?;
        }
        sample.stream_id = word(&mut fields, field::STREAM_ID)?;
        if attr.samples(field::CPU) {
            sample.cpu = (fields.u32()?, fields.u32()?).0;
        }
        sample.period =
            if attr.samples(field::PERIOD) { fields.u64()? } else { attr.sample_period };
        if attr.samples(field::READ) {
            let words = read_words(attr, fields.clone().u64()?)?;
            sample.read = Words::from_bytes(fields.take_words(words)?);
        }
        if attr.samples(field::CALLCHAIN) {
            let count = fields.u64()?;
            sample.callchain = Words::from_bytes(fields.take_words(count)?);
        }
        if attr.samples(field::RAW) {
            let length = fields.u32()?;
            sample.raw = fields.take(length.into())?;
        }
        if attr.samples(field::BRANCH_STACK) {
            let words = branch_words(attr, fields.clone().u64()?)?;
            sample.branch_stack = Words::from_bytes(fields.take_words(words)?);
        }
        if attr.samples(field::REGS_USER) {
            sample.user_registers = parse_registers(&mut fields, attr.sample_regs_user)?;
        }
        sample.user_stack_room = word(&mut fields, field::STACK_USER)?;
        if sample.user_stack_room != 0 {
            let room = fields.take(sample.user_stack_room)?;
            sample.user_stack = Cursor::new(room).take(fields.u64()?)?;
        }
        sample.weight = word(&mut fields, field::WEIGHT | field::WEIGHT_STRUCT)?;
        sample.data_src = word(&mut fields, field::DATA_SRC)?;
        sample.transaction = word(&mut fields, field::TRANSACTION)?;
        if attr.samples(field::REGS_INTR) {
            sample.interrupt_registers = parse_registers(&mut fields, attr.sample_regs_intr)?;
        }
        sample.phys_addr = word(&mut fields, field::PHYS_ADDR)?;
        sample.cgroup = word(&mut fields, field::CGROUP)?;
        sample.data_page_size = word(&mut fields, field::DATA_PAGE_SIZE)?;
        sample.code_page_size = word(&mut fields, field::CODE_PAGE_SIZE)?;
        let aux_length = word(&mut fields, field::AUX)?;
        sample.aux = fields.take(aux_length)?;
        Ok(sample)
    }

    /// Appends a record with the fields that `attr` asks for. They must fit [`record::MAX_SIZE`].
    pub fn encode(&self, attr: &Attr, out: &mut Vec<u8>) {
        record::encode(kind::SAMPLE, self.misc, out, |out| {
            let word = |out: &mut Vec<u8>, bit, value| {
                if attr.samples(bit) {
                    put_words(out, &[value]);
                }
            };
            word(out, field::IDENTIFIER, self.id);
            word(out, field::IP, self.ip);
            if attr.samples(field::TID) {
                put_pair(out, self.pid, self.tid);
            }
            word(out, field::TIME, self.time);
            word(out, field::ADDR, self.addr);
            word(out, field::ID, self.id);
            word(out, field::STREAM_ID, self.stream_id);
            if attr.samples(field::CPU) {
                put_pair(out, self.cpu as i32, 0);
            }
            word(out, field::PERIOD, self.period);
            if attr.samples(field::READ) {
                out.extend(self.read.as_bytes());
            }
            if attr.samples(field::CALLCHAIN) {
                put_words(out, &[self.callchain.len() as u64]);
                out.extend(self.callchain.as_bytes());
            }
            if attr.samples(field::RAW) {
                let start = out.len();
                out.extend((((self.raw.len() + 4).next_multiple_of(8) - 4) as u32).to_ne_bytes());
                out.extend(self.raw);
                pad(out, start, 8);
            }
            if attr.samples(field::BRANCH_STACK) {
                out.extend(self.branch_stack.as_bytes());
            }
            if attr.samples(field::REGS_USER) {
                put_registers(out, self.user_registers);
            }
            if attr.samples(field::STACK_USER) {
                self.put_user_stack(out);
            }
            word(out, field::WEIGHT | field::WEIGHT_STRUCT, self.weight);
            word(out, field::DATA_SRC, self.data_src);
            word(out, field::TRANSACTION, self.transaction);
            if attr.samples(field::REGS_INTR) {
                put_registers(out, self.interrupt_registers);
            }
            word(out, field::PHYS_ADDR, self.phys_addr);
            word(out, field::CGROUP, self.cgroup);
            word(out, field::DATA_PAGE_SIZE, self.data_page_size);
            word(out, field::CODE_PAGE_SIZE, self.code_page_size);
            if attr.samples(field::AUX) {
                put_words(out, &[self.aux.len() as u64]);
                out.extend(self.aux);
            }
        });
    }

    fn put_user_stack(&self, out: &mut Vec<u8>) {
        let room = self.user_stack.len().max(self.user_stack_room as usize).next_multiple_of(8);
        put_words(out, &[room as u64]);
        if room != 0 {
            out.extend(self.user_stack);
            out.resize(out.len() + room - self.user_stack.len(), 0);
            put_words(out, &[self.user_stack.len() as u64]);
        }
    }

    /// The id and running total of each counter that was read with this sample.
    pub fn counters(&self, attr: &Attr) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        let (times, each) = read_shape(attr);
        let is_group = attr.read_format & read_format::GROUP != 0;
        let has_id = attr.read_format & read_format::ID != 0;
        let (first, id_distance) = if is_group { (1 + times, 1) } else { (0, 1 + times) };
        let count = if is_group { self.read.get(0).unwrap_or(0) } else { 1 };
        let (read, own_id) = (self.read, self.id);
        (0..count).map_while(move |index| {
            let at = (first + index * each) as usize;
            let id = if has_id { read.get(at + id_distance as usize)? } else { own_id };
            Some((id, read.get(at)?))
        })
    }
}

/// The words that a read has once, and those that it has for each counter.
fn read_shape(attr: &Attr) -> (u64, u64) {
    let count = |bits: u64| u64::from((attr.read_format & bits).count_ones());
    let times = count(read_format::TOTAL_TIME_ENABLED | read_format::TOTAL_TIME_RUNNING);
    (times, 1 + count(read_format::ID | read_format::LOST))
}

/// The length of the read field that starts with `first`.
pub(crate) fn read_words(attr: &Attr, first: u64) -> Result<u64, TooShort> {
    let (times, each) = read_shape(attr);
    if attr.read_format & read_format::GROUP == 0 {
        return Ok(times + each);
    }
    first.checked_mul(each).and_then(|words| words.checked_add(1 + times)).ok_or(TooShort)
}

/// The length of a branch stack with `count` entries.
pub(crate) fn branch_words(attr: &Attr, count: u64) -> Result<u64, TooShort> {
    let has = |bit| u64::from(attr.branch_sample_type & bit != 0);
    let entries = count.checked_mul(3 + has(BRANCH_COUNTERS));
    entries.and_then(|words| words.checked_add(1 + has(BRANCH_HW_INDEX))).ok_or(TooShort)
}

#[inline]
fn parse_registers<'a>(fields: &mut Cursor<'a>, mask: u64) -> Result<Registers<'a>, TooShort> {
    let abi = fields.u64()?;
    let count = if abi == 0 { 0 } else { mask.count_ones() };
    Ok(Registers { abi, values: Words::from_bytes(fields.take_words(count.into())?) })
}

fn put_registers(out: &mut Vec<u8>, registers: Registers<'_>) {
    put_words(out, &[registers.abi]);
    out.extend(registers.values.as_bytes());
}
