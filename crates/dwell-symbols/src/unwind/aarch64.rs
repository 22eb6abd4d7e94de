//! The few aarch64 instructions that unwinding has to know.

/// So many instructions are followed in search of a function's frame record.
const LONGEST_PATH: usize = 64;
pub(super) const FP: u32 = 29;
pub(super) const LINK: u32 = 30;
pub(super) const SP: u32 = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Instruction(pub u32);

/// A load or a store at the stack pointer.
pub(super) struct StackAccess {
    pub is_load: bool,
    /// Those that are whole general registers.
    pub registers: [Option<u32>; 2],
    pub offset: i32,
    pub change_of_sp: i32,
}

impl Instruction {
    pub const BYTES: u64 = 4;
    /// `svc #0`
    pub const SYSTEM_CALL: Self = Self(0xd400_0001);
    /// `stur x29, [sp, #-8]` and `sub x29, sp, #8`: Go keeps its frame record across the stack pointer.
    pub const GO_SAVES_FP: Self = Self(0xf81f_83fd);
    pub const GO_SETS_FP: Self = Self(0xd100_23fd);

    pub fn all(bytes: &[u8]) -> impl DoubleEndedIterator<Item = Self> {
        bytes.as_chunks().0.iter().map(|word| Self(u32::from_le_bytes(*word)))
    }

    fn register(self, shift: u32) -> u32 {
        self.0 >> shift & 31
    }

    /// The signed field of so many bits that begins at bit `shift`.
    fn signed(self, shift: u32, bits: u32) -> i32 {
        (self.0 << (32 - shift - bits)) as i32 >> (32 - bits)
    }

    /// `bl`
    pub fn is_direct_call(self) -> bool {
        self.0 >> 26 == 0b10_0101
    }

    /// `blr`, or one of its forms that authenticate.
    pub fn is_indirect_call(self) -> bool {
        self.0 & 0xfeff_f000 == 0xd63f_0000
    }

    /// `ret`, `retaa` or `retab`.
    pub fn is_return(self) -> bool {
        matches!(self.0, 0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff)
    }

    /// The distance of a `b`.
    pub fn jump(self) -> Option<i64> {
        (self.0 >> 26 == 0b00_0101).then(|| 4 * i64::from(self.signed(0, 26)))
    }

    /// The distance of a `b.COND`, `cbz`, `cbnz`, `tbz` or `tbnz`.
    pub fn branch(self) -> Option<i64> {
        let bits = match self.0 >> 24 {
            0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => 19,
            0x36 | 0x37 | 0xb6 | 0xb7 => 14,
            _ => return None,
        };
        Some(4 * i64::from(self.signed(5, bits)))
    }

    /// `mov x30, REGISTER`
    pub fn sets_link(self) -> bool {
        self.0 & 0xffe0_ffff == 0xaa00_03fe
    }

    pub fn stack_access(self) -> Option<StackAccess> {
        let (size, is_vector) = (self.0 >> 30, self.0 >> 26 & 1 != 0);
        let is_pair = self.0 & 0x3a00_0000 == 0x2800_0000;
        // In the modes 1 and 3 the sum is written back, after the access and before it.
        let (mode, amount) = match self.0 {
            _ if self.register(5) != SP => return None,
            word if is_pair => {
                let bytes = 4 << if is_vector { size } else { size / 2 };
                (word >> 23 & 3, self.signed(15, 7) * bytes)
            }
            word if word & 0x3b20_0000 == 0x3800_0000 => (word >> 10 & 3, self.signed(12, 9)),
            word if word & 0x3b00_0000 == 0x3900_0000 => (0, ((word >> 10 & 0xfff) << size) as i32),
            _ => return None,
        };
        let is_whole =
            !is_vector && if is_pair { size == 2 } else { size == 3 && self.0 >> 23 & 1 == 0 };
        Some(StackAccess {
            is_load: self.0 >> 22 & 1 != 0,
            registers: [
                is_whole.then(|| self.register(0)),
                (is_whole && is_pair).then(|| self.register(10)),
            ],
            offset: if mode == 1 { 0 } else { amount },
            change_of_sp: if mode & 1 == 1 { amount } else { 0 },
        })
    }

    /// What arithmetic adds to the stack pointer. `None` if that is a register or a vector's length.
    pub fn change_of_sp(self) -> Option<i32> {
        let constant = ((self.0 >> 10 & 0xfff) << (12 * (self.0 >> 22 & 1))) as i32;
        match self.0 >> 21 {
            _ if self.register(0) != SP => Some(0),
            0x488..=0x48b => Some(constant),
            0x688..=0x68b => Some(-constant),
            0x459 | 0x659 | 0x021 | 0x023 => None,
            _ => Some(0),
        }
    }

    /// `br`, `brk` or `udf`.
    pub fn leads_elsewhere(self) -> bool {
        self.0 & 0xfeff_f000 == 0xd61f_0000 || self.0 >> 21 == 0x6a1 || self.0 >> 16 == 0
    }

    /// Whether it is an `ldr`, `ldur` or `ldp` into this register.
    pub fn loads(self, register: u32) -> bool {
        let is_pair = self.0 & 0xfe40_0000 == 0xa840_0000;
        (is_pair || self.0 & 0xfec0_0000 == 0xf840_0000) && self.register(0) == register
            || is_pair && self.register(10) == register
    }

    /// `ldr x30, [sp], #N`
    pub fn pops_link(self) -> bool {
        self.0 & 0xffe0_0fff == 0xf840_07fe
    }

    /// The N of `stp x29, x30, [sp, #N]`.
    pub fn record_offset(self) -> Option<i32> {
        (self.0 & 0xffc0_7fff == 0xa900_7bfd).then(|| self.signed(15, 7) * 8)
    }

    /// Whether it is `add REGISTER, sp, #N`, of which `mov` is a case.
    pub fn adds_to_sp(self, register: u32) -> bool {
        self.0 >> 23 == 0x122 && (self.register(5), self.register(0)) == (SP, register)
    }

    /// Whether it gives the stack pointer a value from another register.
    pub fn replaces_sp(self) -> bool {
        let (is_sum, is_mask) = (matches!(self.0 >> 23, 0x122 | 0x1a2), self.0 >> 23 == 0x124);
        (is_sum || is_mask) && self.register(0) == SP && self.register(5) != SP
    }
}

/// Whether the code at `address` has yet to make its frame record, has dropped it, or never makes
/// one. Then the link register holds its caller, and the frame pointer is that caller's.
///
/// Tables cannot tell: they describe a record from when it is stored, not from when the frame
/// pointer is set to it. `None` if the instructions do not either.
pub(super) fn is_without_record(
    mut address: u64,
    mut read: impl FnMut(u64) -> Option<Instruction>,
) -> Option<bool> {
    for _ in 0..LONGEST_PATH {
        let (it, next) = (read(address)?, address.wrapping_add(Instruction::BYTES));
        if it.is_return() || it == Instruction::GO_SETS_FP {
            return Some(true);
        }
        if it.adds_to_sp(FP) {
            // Some releases of Go restore the frame pointer this way, just before the stack pointer.
            return Some(!read(next)?.adds_to_sp(SP));
        }
        if it.is_direct_call() || it.is_indirect_call() || it.loads(FP) || it.loads(LINK) {
            return Some(false);
        }
        if it.leads_elsewhere() {
            return None;
        }
        address = it.jump().map_or(next, |distance| address.wrapping_add_signed(distance));
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// For each instruction: `y` for no record, `n` for one, `?` for no answer.
    fn verdicts(code: &[u32]) -> String {
        let read = |address: u64| code.get(address as usize / 4).copied().map(Instruction);
        let verdict = |index| is_without_record(4 * index as u64, read);
        (0..code.len()).map(|at| verdict(at).map_or('?', |is| if is { 'y' } else { 'n' })).collect()
    }

    #[test]
    fn the_record_counts_from_setting_the_frame_pointer_to_restoring_it() {
        // paciasp; stp x29, x30, [sp, #-32]!; mov x1, #0; mov x29, sp; bl; add x0, x0, #1;
        // ldp x29, x30, [sp], #32; autiasp; ret
        let c = [
            0xd503233f, 0xa9be7bfd, 0xd2800001, 0x910003fd, 0x94000010, 0x91000400, 0xa8c27bfd,
            0xd50323bf, 0xd65f03c0,
        ];
        assert_eq!(verdicts(&c), "yyyynnnyy");
        // str x30, [sp, #-32]!; stur x29, [sp, #-8]; sub x29, sp, #8; nop; add x29, sp, #24;
        // add sp, sp, #32; ret
        let go =
            [0xf81e0ffe, 0xf81f83fd, 0xd10023fd, 0xd503201f, 0x910063fd, 0x910083ff, 0xd65f03c0];
        assert_eq!(verdicts(&go), "yyynnyy");
        // ret; b .-4; b .; br x1; brk #0; ret
        let jumps = [0xd65f03c0, 0x17ffffff, 0x14000000, 0xd61f0020, 0xd4200000, 0xd65f03c0];
        assert_eq!(verdicts(&jumps), "yy???y");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn any_code_is_followed_only_so_far(start: u64, code: [u32; 8]) {
            let mut reads = 0;
            is_without_record(start, |address| {
                reads += 1;
                Some(Instruction(code[address as usize / 4 % code.len()]))
            });
            prop_assert!(reads <= LONGEST_PATH + 1);
        }
    }
}
