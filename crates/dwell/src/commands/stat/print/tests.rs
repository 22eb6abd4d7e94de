//! Made-up counts, for what only real hardware counters would otherwise show.

use dwell_kernel::counter::{Count, Origin, Reading};
use dwell_kernel::event::{self, EventSpec, Sysfs};

use super::super::tally::Tally;
use super::*;

const SECOND: u64 = 1_000_000_000;

fn specs(events: &str) -> Vec<EventSpec> {
    let empty = tempfile::tempdir().unwrap();
    event::parse(events, &Sysfs::at(empty.path())).unwrap()
}

/// One count for each request: its value, and the percentage of a second that it ran.
fn counts(values: &[(u64, u64)]) -> Vec<Count> {
    let count = |(request, &(value, percent)): (usize, &(u64, u64))| Count {
        request,
        origin: Origin::default(),
        reading: Ok(Reading { value, enabled: SECOND, running: SECOND / 100 * percent }),
        scalable: true,
    };
    values.iter().enumerate().map(count).collect()
}

/// The CSV and the human output of a run of two seconds.
fn print(plan: &Plan, counts: Vec<Count>) -> (String, String) {
    let table = Tally::new(plan.breakdown, &[], true).advance(plan, counts);
    let runs = Runs::of_interval(table, Duration::from_secs(2));
    let rows = arrange(plan, runs.rows());
    let metrics = Metrics::new(plan, &rows, 2.0);
    let sheet = Sheet { plan, rows: &rows, metrics, span: Span::Whole, has_spread: false };
    let mut notes = Notes::default();
    notes.explain(plan, &rows);
    let mut human = Human { groups_digits: true, ..Human::default() };
    (machine::csv(&sheet, ","), human.render(&sheet, &runs, &notes.take().join("\n")))
}

#[test]
fn multiplexed_counts_are_scaled_before_metrics_are_derived() {
    let events = "task-clock,cycles,instructions,branches,branch-misses,LLC-loads,LLC-load-misses";
    let plan = Plan::of(specs(events), Breakdown::None);
    let values =
        [(SECOND, 100), (SECOND, 50), (SECOND, 25), (4000, 100), (100, 100), (80, 100), (2, 10)];
    let (csv, human) = print(&plan, counts(&values));
    assert_eq!(
        csv,
        "1000.00,msec,task-clock,1000000000,100.00,0.500,CPUs utilized\n\
         2000000000,,cycles,500000000,50.00,2.000,GHz\n\
         4000000000,,instructions,250000000,25.00,2.00,insn per cycle\n\
         4000,,branches,1000000000,100.00,4.000,K/sec\n\
         100,,branch-misses,1000000000,100.00,2.50,of all branches\n\
         80,,LLC-loads,1000000000,100.00,80.000,/sec\n\
         20,,LLC-load-misses,100000000,10.00,25.00,of all LL-cache accesses\n"
    );
    let cycles = human.lines().find(|line| line.contains("GHz")).unwrap();
    let words: Vec<_> = cycles.split_whitespace().collect();
    assert_eq!(words, ["2,000,000,000", "cycles", "#", "2.000", "GHz", "(50.00%)"]);
    assert!(human.contains("scaled up from that"), "{human}");
}

#[test]
fn a_starved_event_is_not_zero_and_makes_no_ratio() {
    let plan = Plan::of(specs("cycles,instructions"), Breakdown::None);
    let (csv, human) = print(&plan, counts(&[(0, 0), (7, 100)]));
    assert_eq!(csv, "<not counted>,,cycles,0,0.00,,\n7,,instructions,1000000000,100.00,,\n");
    assert!(human.contains("never got a counter"), "{human}");
}

#[test]
fn counts_of_different_levels_make_no_ratio() {
    let plan = Plan::of(specs("cycles:u,instructions:k"), Breakdown::None);
    assert!(!print(&plan, counts(&[(5, 100), (7, 100)])).0.contains("insn"));
}

#[test]
fn an_event_of_some_cpus_is_not_scaled_up_to_the_others() {
    let plan = Plan::of(specs("cycles"), Breakdown::None);
    let partial = Count { scalable: false, ..counts(&[(300, 25)]).remove(0) };
    let (csv, human) = print(&plan, vec![partial]);
    assert_eq!(csv, "300,,cycles,250000000,25.00,,\n");
    assert!(human.contains("is not scaled up"), "{human}");
}

#[test]
fn the_instances_of_an_uncore_pmu_share_a_row() {
    let instance = |kind| {
        let attr = dwell_format::Attr { kind, ..Default::default() };
        EventSpec { family: Some("imc/reads/".into()), ..EventSpec::new("instance", attr) }
    };
    // The same event asked for twice.
    let plan = Plan::of([20, 21, 20, 21].map(instance).into(), Breakdown::None);
    let (csv, _) = print(&plan, counts(&[(1, 100), (2, 100), (10, 100), (20, 100)]));
    assert_eq!(csv, "3,,imc/reads/,2000000000,100.00,,\n30,,imc/reads/,2000000000,100.00,,\n");
}

#[test]
fn scaled_intervals_add_up_to_the_total() {
    let plan = Plan::of(specs("cycles"), Breakdown::None);
    let mut tally = Tally::new(Breakdown::None, &[], true);
    let mut advance = |value, enabled, running| {
        let reading = Ok(Reading { value, enabled, running });
        let count = Count { request: 0, origin: Origin::default(), reading, scalable: true };
        tally.advance(&plan, vec![count]).into_values().next().unwrap().count
    };
    assert_eq!([advance(100, 10, 10), advance(101, 20, 11)], [100, 10]);
    assert_eq!(tally.into_total().into_values().next().unwrap().count, 110);
}
