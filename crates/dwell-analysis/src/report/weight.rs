//! Samples and their periods, added up.

use std::ops::AddAssign;

use dwell_format::offcpu::TimeKind;

use crate::{Profile, Row};

/// Sums saturate, because a damaged recording can hold any period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    pub period: u64,
    /// The period again, by [`TimeKind`].
    times: [u64; 3],
}

impl Weight {
    #[inline]
    pub(super) fn of(profile: &Profile, row: &Row) -> Self {
        // A store at a varying index would stall the loads that add the times up.
        let kind = profile.events[row.event].time.map(|kind| kind as usize);
        let times = std::array::from_fn(|index| if kind == Some(index) { row.period } else { 0 });
        Self { samples: row.samples, period: row.period, times }
    }

    /// The nanoseconds of the period that were spent in this way.
    pub fn time(&self, kind: TimeKind) -> u64 {
        self.times[kind as usize]
    }
}

impl std::iter::Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(weights: I) -> Self {
        weights.fold(Self::default(), |mut sum, weight| {
            sum += &weight;
            sum
        })
    }
}

impl AddAssign<&Weight> for Weight {
    #[inline]
    fn add_assign(&mut self, other: &Weight) {
        self.samples = self.samples.saturating_add(other.samples);
        self.period = self.period.saturating_add(other.period);
        for (time, more) in self.times.iter_mut().zip(other.times) {
            *time = time.saturating_add(more);
        }
    }
}
