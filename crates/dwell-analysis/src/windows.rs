//! The stretches of time that `--time` keeps, and the part of a wait that lies in them.

use std::ops::{Range, RangeInclusive};

use crate::Waited;

/// With none, all time is kept.
#[derive(Clone, Debug, Default)]
pub struct Windows {
    /// For samples, which are instants.
    instants: Vec<RangeInclusive<u64>>,
    /// For waits. In order, and without overlaps, so that no time counts twice.
    spans: Vec<Range<u64>>,
}

/// The part of a wait that the windows keep.
pub(crate) struct Clipped {
    pub part: Waited,
    /// Whether it is a share of a sum, whose waits may in truth lie elsewhere in its span.
    pub is_estimate: bool,
}

impl Windows {
    /// As in perf, a sample at either end is kept.
    pub(crate) fn of_nanoseconds(ranges: &[RangeInclusive<u64>]) -> Self {
        Self::new(ranges.to_vec(), ranges.iter().map(|range| *range.start()..*range.end()))
    }

    /// Percentages of the time from `first` to `last`. Adjacent shares are disjoint.
    pub(crate) fn of_shares(shares: &[(f64, f64)], (first, last): (u64, u64)) -> Self {
        let length = last.saturating_sub(first) as f64;
        let at = |percent: f64| match percent {
            100.0.. => last,
            _ => first.saturating_add((length * percent / 100.0).round() as u64),
        };
        let instants = |&(start, end): &(f64, f64)| {
            at(start)..=if end < 100.0 { at(end).saturating_sub(1) } else { last }
        };
        let spans = shares.iter().map(|&(start, end)| at(start)..at(end));
        Self::new(shares.iter().map(instants).collect(), spans)
    }

    fn new(instants: Vec<RangeInclusive<u64>>, spans: impl Iterator<Item = Range<u64>>) -> Self {
        let mut spans: Vec<_> = spans.collect();
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|later, kept| {
            let touches = later.start <= kept.end;
            if touches {
                kept.end = kept.end.max(later.end);
            }
            touches
        });
        Self { instants, spans }
    }

    /// Without `time` and all before it.
    pub(crate) fn after(&self, time: u64) -> Self {
        let everything = Self::of_nanoseconds(&[0..=u64::MAX]);
        let Self { instants, spans } = if self.keeps_all() { &everything } else { self };
        let later = |range: &RangeInclusive<u64>| *range.start().max(&(time + 1))..=*range.end();
        let spans = spans.iter().map(|span| span.start.max(time)..span.end);
        Self { instants: instants.iter().map(later).collect(), spans: spans.collect() }
    }

    #[inline]
    pub fn keeps_all(&self) -> bool {
        self.instants.is_empty()
    }

    #[inline]
    pub fn contains(&self, time: u64) -> bool {
        self.keeps_all() || self.instants.iter().any(|range| range.contains(&time))
    }

    /// Whether any instant from `first` to `last` is kept.
    pub(crate) fn meets(&self, first: u64, last: u64) -> bool {
        let overlaps =
            |range: &RangeInclusive<u64>| first <= *range.end() && *range.start() <= last;
        self.keeps_all() || self.instants.iter().any(overlaps)
    }

    /// The parts of `span` that are kept, in order. None is empty.
    pub fn pieces(&self, span: Range<u64>) -> impl Iterator<Item = Range<u64>> + Clone {
        let everything = self.keeps_all().then_some(0..u64::MAX);
        (self.spans.iter().cloned().chain(everything))
            .map(move |window| window.start.max(span.start)..window.end.min(span.end))
            .filter(|piece| !piece.is_empty())
    }

    /// `None` if no part of `wait` is kept. A sum is spread evenly over its span.
    pub(crate) fn clip(&self, wait: Waited) -> Option<Clipped> {
        if !wait.has_span() {
            return self.contains(wait.end).then_some(Clipped { part: wait, is_estimate: false });
        }
        let mut pieces = self.pieces(wait.span());
        let first = pieces.next()?;
        if first == wait.span() {
            return Some(Clipped { part: wait, is_estimate: false });
        }
        let (begin, end) = (first.start, pieces.last().unwrap_or(first).end);
        let (asleep_span, runnable_span) = match wait.is_unbroken() {
            // A damaged wait may be longer than the clock has run, and then the order is unknown.
            true if wait.end - wait.begin == wait.duration => {
                (wait.begin..wait.woken, wait.woken..wait.end)
            }
            _ => (wait.span(), wait.span()),
        };
        let runnable = self.share(wait.runnable, runnable_span);
        let duration = self.share(wait.duration - wait.runnable, asleep_span) + runnable;
        let waits = wait.waits.map(|waits| self.share(waits, wait.span()).max(waits.min(1)));
        let woken = wait.woken.clamp(begin, end);
        let part = Waited { begin, end, duration, runnable, woken, waits, ..wait };
        Some(Clipped { part, is_estimate: !wait.is_unbroken() })
    }

    /// How much of `amount`, spread evenly over `span`, is kept. Rounding each end, and not each
    /// piece, makes the shares of adjacent windows add up to the whole.
    fn share(&self, amount: u64, span: Range<u64>) -> u64 {
        let (start, length) = (span.start, u128::from(span.end - span.start));
        let until = |time: u64| (u128::from(amount) * u128::from(time - start) / length) as u64;
        self.pieces(span).map(|piece| until(piece.end) - until(piece.start)).sum()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn adjacent_shares_cover_each_instant_once() {
        let windows = Windows::of_shares(&[(0.0, 50.0), (50.0, 100.0)], (100, 200));
        assert_eq!(windows.instants, [100..=149, 150..=200]);
    }

    fn wait(begin: u64, length: u64, duration: u64, runnable: u64, is_sum: bool) -> Waited {
        let duration = if is_sum { duration } else { length };
        let (end, runnable) = (begin + length, runnable.min(duration));
        let woken = end.saturating_sub(runnable).max(begin);
        Waited { begin, end, duration, runnable, woken, waits: None, is_sum }
    }

    fn kept(ranges: &[RangeInclusive<u64>], wait: Waited) -> (u64, u64) {
        let clipped = Windows::of_nanoseconds(ranges).clip(wait);
        clipped.map_or((0, 0), |clipped| (clipped.part.duration, clipped.part.runnable))
    }

    proptest! {
        #[test]
        fn a_single_wait_keeps_each_nanosecond_that_a_window_holds(
            (begin, length, runnable) in (0..50u64, 1..50u64, 0..60u64),
            windows in prop::collection::vec((0..100u64, 0..40u64), 1..4),
        ) {
            let wait = wait(begin, length, 0, runnable, false);
            let ranges: Vec<_> = windows.iter().map(|&(start, size)| start..=start + size).collect();
            let is_kept = |time: &u64| ranges.iter().any(|it| (it.start()..it.end()).contains(&time));
            let count = |span: Range<u64>| span.filter(is_kept).count() as u64;
            prop_assert_eq!(kept(&ranges, wait), (count(wait.span()), count(wait.woken..wait.end)));
        }

        #[test]
        fn the_shares_of_a_sum_add_up(
            (begin, length, cut) in (0..50u64, 1..50u64, 0..100u64),
            (duration, runnable) in any::<(u64, u64)>(),
        ) {
            let sum = wait(begin, length, duration, runnable, true);
            let (before, after) = (kept(&[0..=cut], sum), kept(&[cut..=100], sum));
            prop_assert_eq!((before.0 + after.0, before.1 + after.1), (sum.duration, sum.runnable));
        }
    }
}
