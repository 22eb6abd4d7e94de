//! The hints about a Java frame, unpacked.

use dwell_kernel::tracer::hotspot::JavaHint;
use dwell_kernel::tracer::{Hint, HintKind};

const BYTECODE_SHIFT: u32 = 48;

/// What a frame was running. It never stands for two things in one JVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Note {
    Interpreted {
        method: u64,
        fingerprint: u32,
        bytecode: u16,
    },
    /// For a call, the address is that of its last byte.
    Compiled {
        address: u64,
        number: u32,
        is_call: bool,
    },
    /// The address of its name, or 0.
    Stub {
        name: u64,
    },
    /// The interpreter, on its way into a method or out of one.
    BetweenMethods,
    Unknown,
}

impl Note {
    pub const NAMELESS_STUB: Self = Self::Stub { name: 0 };

    /// `None` for a hint that is about something else.
    pub fn of(hint: &Hint) -> Option<Self> {
        let compiled = |is_call| Self::Compiled { address: hint.value, number: hint.more, is_call };
        Some(match JavaHint(hint.kind().0) {
            JavaHint::HINT_JAVA_INTERPRETED => Self::Interpreted {
                method: hint.value % (1 << BYTECODE_SHIFT),
                fingerprint: hint.more,
                bytecode: (hint.value >> BYTECODE_SHIFT) as u16,
            },
            JavaHint::HINT_JAVA_CALLING => compiled(true),
            JavaHint::HINT_JAVA_INTERRUPTED => compiled(false),
            JavaHint::HINT_JAVA_STUB => Self::Stub { name: hint.value },
            JavaHint::HINT_JAVA_BETWEEN_METHODS => Self::BetweenMethods,
            JavaHint::HINT_JAVA_UNKNOWN => Self::Unknown,
            _ => return None,
        })
    }

    pub fn hint(self, depth: usize) -> Hint {
        let (kind, value, more) = match self {
            Self::Interpreted { method, fingerprint, bytecode } => {
                let value = method | u64::from(bytecode) << BYTECODE_SHIFT;
                (JavaHint::HINT_JAVA_INTERPRETED, value, fingerprint)
            }
            Self::Compiled { address, number, is_call: true } => {
                (JavaHint::HINT_JAVA_CALLING, address, number)
            }
            Self::Compiled { address, number, is_call: false } => {
                (JavaHint::HINT_JAVA_INTERRUPTED, address, number)
            }
            Self::Stub { name } => (JavaHint::HINT_JAVA_STUB, name, 0),
            Self::BetweenMethods => (JavaHint::HINT_JAVA_BETWEEN_METHODS, 0, 0),
            Self::Unknown => (JavaHint::HINT_JAVA_UNKNOWN, 0, 0),
        };
        Hint::new(HintKind(kind.0), depth, value, more)
    }
}
