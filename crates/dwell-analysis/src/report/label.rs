//! Frames and times as people read them.

use std::borrow::Cow;
use std::fmt;

use crate::Frame;

/// The function that holds a frame's address. Without a symbol, its binary and offset.
pub fn function_label(frame: &Frame) -> Cow<'_, str> {
    match &frame.symbol {
        Some(symbol) => Cow::Borrowed(&symbol.name),
        None if &*frame.dso.short_name == "[unknown]" => Cow::Owned(format!("{:#x}", frame.offset)),
        None => Cow::Owned(format!("{}+{:#x}", frame.dso.short_name, frame.offset)),
    }
}

/// Every function at a frame: the inlined ones, innermost first, then [`function_label`].
pub fn frame_labels(frame: &Frame) -> impl DoubleEndedIterator<Item = Cow<'_, str>> {
    let inlined = frame.inlined.iter().map(|inlined| Cow::Borrowed(&*inlined.name));
    inlined.chain([function_label(frame)])
}

/// Displays in the largest unit that leaves a whole part: `1.250 s`, `40.000 ms`, `87 ns`.
#[derive(Clone, Copy, Debug)]
pub struct Nanoseconds(pub u64);

impl fmt::Display for Nanoseconds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (thousandths, unit) = match self.0 {
            1_000_000_000.. => (self.0 / 1_000_000, "s"),
            1_000_000.. => (self.0 / 1_000, "ms"),
            1_000.. => (self.0, "us"),
            _ => return out.pad(&format!("{} ns", self.0)),
        };
        out.pad(&format!("{}.{:03} {unit}", thousandths / 1000, thousandths % 1000))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_take_the_largest_unit() {
        let shown =
            [0, 999, 1_000, 999_999_999, 61_250_000_000].map(|n| Nanoseconds(n).to_string());
        assert_eq!(shown, ["0 ns", "999 ns", "1.000 us", "999.999 ms", "61.250 s"]);
        assert_eq!(format!("{:>10}", Nanoseconds(2_500_000)), "  2.500 ms");
    }
}
