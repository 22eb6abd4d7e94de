//! From an offset in a function's bytecode to its line, in the three forms that the table has had.

/// `None` for an instruction of no line, and past the end of the table.
pub fn line_at(minor: u8, table: &[u8], first_line: u32, offset: u32) -> Option<u32> {
    let (offset, pairs) = (u64::from(offset), table.as_chunks().0.iter());
    let steps = match minor {
        // Each pair moves on in the bytecode, and then in the lines.
        ..=9 => {
            let mut start = 0;
            let passed = pairs.take_while(|&&[length, _]| {
                start += u64::from(length);
                start <= offset
            });
            passed.map(|&[_, step]| i64::from(step as i8)).sum()
        }
        10 => {
            let step = |step: u8| Some(i64::from(step as i8)).filter(|&step| step != -128);
            steps_until(pairs.map(|&[length, line]| (length.into(), step(line))), offset)?
        }
        // Only the first byte of an entry has its top bit set.
        _ => steps_until(table.chunk_by(|_, next| next & 0x80 == 0).map(entry), offset)?,
    };
    u32::try_from(i64::from(first_line) + steps).ok()
}

/// `runs` are lengths of bytecode, each with the step to its line if it has one.
fn steps_until(runs: impl Iterator<Item = (u64, Option<i64>)>, offset: u64) -> Option<i64> {
    let (mut end, mut steps) = (0, 0);
    for (length, step) in runs {
        end += length;
        steps += step.unwrap_or(0);
        if offset < end {
            return step.map(|_| steps);
        }
    }
    None
}

fn entry(bytes: &[u8]) -> (u64, Option<i64>) {
    let step = match bytes[0] >> 3 & 15 {
        15 => None,
        13 | 14 => Some(signed_number(&bytes[1..])),
        form => Some(form.saturating_sub(10).into()),
    };
    (2 * u64::from(bytes[0] & 7) + 2, step)
}

/// Six bits a byte, lowest first, while the seventh is set. The lowest of all is the sign.
fn signed_number(bytes: &[u8]) -> i64 {
    let length =
        bytes.iter().position(|byte| byte & 0x40 == 0).map_or(bytes.len(), |last| last + 1);
    let digits = bytes[..length.min(6)].iter().rev();
    let number = digits.fold(0, |number, byte| number << 6 | i64::from(byte & 0x3f));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}
