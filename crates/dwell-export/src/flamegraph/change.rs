//! The weights of a comparison. Of its millions of nodes, those too thin for any file get no more
//! than a width.

use dwell_analysis::Row;
use dwell_analysis::compare::{Amount, Judge, Verdict};

use super::data::MOST_NODES;
use super::tree::{BASE, NOW, Weights};

/// A row, after the node at which its stack ends.
pub type End<'a> = (u32, &'a Row);

/// The nodes that a file may hold, and their children, which stand for all beneath them.
pub struct Thinned {
    pub links: Vec<(u32, u32)>,
    pub own: Vec<Weights>,
    pub verdicts: Vec<Verdict>,
    /// Of those that a file may hold.
    pub least_width: u64,
    /// How many others have any width.
    pub omitted: usize,
}

/// `links` has each node's parent and label, parents first. `ends` is by [`BASE`] and [`NOW`].
pub fn thin(links: &[(u32, u32)], ends: &[Vec<End>; 2], normalize: bool, judge: &Judge) -> Thinned {
    let mut periods = vec![[0u64; 2]; links.len()];
    for side in [BASE, NOW] {
        for &(node, row) in &ends[side] {
            let period = &mut periods[node as usize][side];
            *period = period.saturating_add(row.period);
        }
    }
    if normalize {
        scale_base(&mut periods);
    }
    // The larger side, so that what vanished is still drawn.
    let own_width = |&[base, now]: &[u64; 2]| base.max(now);
    let mut widths: Vec<u64> = periods.iter().map(own_width).collect();
    for (node, &(parent, _)) in links.iter().enumerate().skip(1).rev() {
        widths[parent as usize] = widths[parent as usize].saturating_add(widths[node]);
    }
    let least_width = match widths.len().checked_sub(MOST_NODES) {
        Some(thinner) => widths.clone().select_nth_unstable(thinner).1.saturating_add(1),
        None => 0,
    };
    let omitted = widths[1..].iter().filter(|width| (1..least_width).contains(width)).count();

    let (mut kept, mut stand_ins) = (vec![links[0]], vec![0u32]);
    for &(parent, label) in &links[1..] {
        let mut stand_in = stand_ins[parent as usize];
        if parent == 0 || widths[parent as usize] >= least_width {
            kept.push((std::mem::replace(&mut stand_in, kept.len() as u32), label));
        }
        stand_ins.push(stand_in);
    }
    let mut own = vec![Weights::default(); kept.len()];
    for (&node, both @ &[base, now]) in stand_ins.iter().zip(&periods) {
        own[node as usize].add(Weights { width: own_width(both), parts: [base, now, 0, 0] });
    }

    let mut amounts = vec![[Amount::default(); 2]; kept.len()];
    for side in [BASE, NOW] {
        for &(node, row) in &ends[side] {
            amounts[stand_ins[node as usize] as usize][side].add(Amount::of(row));
        }
        for (node, &(parent, _)) in kept.iter().enumerate().skip(1).rev() {
            let child = amounts[node][side];
            amounts[parent as usize][side].add(child);
        }
    }
    let verdicts = amounts.iter().map(|it| judge.judge(it[BASE], it[NOW], links.len()).verdict);
    Thinned { links: kept, own, verdicts: verdicts.collect(), least_width, omitted }
}

fn scale_base(periods: &mut [[u64; 2]]) {
    let total = |side: usize| periods.iter().map(|own| u128::from(own[side])).sum::<u128>();
    let (base, now) = (total(BASE).max(1), total(NOW).min(u64::MAX.into()));
    // Carrying the remainder makes the totals come out equal.
    let mut remainder = 0;
    for own in periods {
        let scaled = (u128::from(own[BASE]) * now).saturating_add(remainder);
        (own[BASE], remainder) = ((scaled / base) as u64, scaled % base);
    }
}
