//! The value of `--off-cpu-thresh`.

use std::time::Duration;

use super::values::{SHORT_UNITS, time_in};

/// Reads a number of milliseconds, or a number with a unit.
pub fn parse(text: &str) -> Result<Duration, String> {
    time_in(text, SHORT_UNITS.iter().chain(&[("", 1e-3)]))
        .ok_or_else(|| "expected milliseconds, or a time such as 50us, 20ms or 2s".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_in_milliseconds_unless_it_has_a_unit() {
        let cases = [
            ("500", 500_000_000),
            ("0", 0),
            ("0.5", 500_000),
            ("50us", 50_000),
            ("7ns", 7),
            ("20ms", 20_000_000),
            ("2s", 2_000_000_000),
        ];
        for (text, nanoseconds) in cases {
            assert_eq!(parse(text), Ok(Duration::from_nanos(nanoseconds)), "{text}");
        }
    }

    #[test]
    fn a_malformed_threshold_is_refused() {
        for text in ["", "-1", "ms", "5m", "inf", "NaN", "1e3", "99999999999999999999999s"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
