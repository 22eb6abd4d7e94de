//! The parser, on made-up sysfs trees.

use std::fs;

use dwell_format::attr::flag;
use tempfile::TempDir;

use super::*;

const COMMON: &[(&str, &str)] = &[
    ("devices/software/type", "1"),
    ("devices/uncore_imc_0/type", "20"),
    ("devices/uncore_imc_0/cpumask", "0"),
    ("devices/uncore_imc_0/format/event", "config:0-7"),
    ("devices/uncore_imc_0/events/reads", "event=0x04"),
    ("devices/uncore_imc_0/events/reads.scale", "6.103515625e-5"),
    ("devices/uncore_imc_0/events/reads.unit", "MiB"),
    ("devices/uncore_imc_1/type", "21"),
    ("devices/uncore_imc_1/cpumask", "0"),
    ("devices/uncore_imc_1/format/event", "config:0-7"),
    ("devices/uncore_imc_1/events/reads", "event=0x05"),
    ("tracing/events/enable", "0"),
    ("tracing/events/sched/filter", "none"),
    ("tracing/events/sched/sched_switch/id", "300"),
    ("tracing/events/sched/sched_waking/id", "301"),
    ("tracing/events/sched/sched_wakeup/id", "302"),
    ("tracing/events/9p/9p_client_req/id", "400"),
];
const UNIFORM: &[(&str, &str)] = &[
    ("devices/cpu/type", "4"),
    ("devices/cpu/format/event", "config:0-7,32-35"),
    ("devices/cpu/format/umask", "config:8-15"),
    ("devices/cpu/format/edge", "config:18"),
    ("devices/cpu/format/ldlat", "config1:0-15"),
    ("devices/cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("devices/cpu/events/instructions", "event=0xc0"),
    ("devices/cpu/events/by-unit", "event=0x11,umask=?"),
];
const HYBRID: &[(&str, &str)] = &[
    ("devices/cpu_core/type", "4"),
    ("devices/cpu_core/cpus", "0-3"),
    ("devices/cpu_core/format/event", "config:0-7"),
    ("devices/cpu_core/events/slots", "event=0x04"),
    ("devices/cpu_atom/type", "10"),
    ("devices/cpu_atom/cpus", "4-5"),
    ("devices/cpu_atom/format/event", "config:0-7"),
];
const ARM: &[(&str, &str)] = &[
    ("devices/armv8_cortex_a53/type", "8"),
    ("devices/armv8_cortex_a53/cpus", "0-3"),
    ("devices/armv8_cortex_a53/format/event", "config:0-15"),
    ("devices/armv8_cortex_a53/events/cpu_cycles", "event=0x0011"),
    ("devices/armv8_cortex_a53/events/pc_write_retired", "event=0x000c"),
];
const BIG_ARM: &[(&str, &str)] = &[
    ("devices/armv8_cortex_a76/type", "9"),
    ("devices/armv8_cortex_a76/cpus", "4-5"),
    ("devices/armv8_cortex_a76/format/event", "config:0-15"),
    ("devices/armv8_cortex_a76/events/cpu_cycles", "event=0x0011"),
    ("devices/armv8_cortex_a76/events/br_retired", "event=0x0021"),
];

struct Machine(TempDir);

impl Machine {
    fn new(cores: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in COMMON.iter().chain(cores) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        }
        Self(root)
    }

    fn try_parse(&self, text: &str) -> Result<Vec<EventSpec>, ParseError> {
        parse(text, &Sysfs::at(self.0.path()))
    }

    fn parse(&self, text: &str) -> Vec<EventSpec> {
        self.try_parse(text).unwrap()
    }

    fn one(&self, text: &str) -> EventSpec {
        let [spec] = self.parse(text).try_into().expect(text);
        spec
    }

    /// Each event as `NAME=TYPE:CONFIG`, with a `{` before a leader and a `+` before a member.
    fn summary(&self, text: &str) -> String {
        let describe = |spec: &EventSpec| {
            let mark = match spec.grouping {
                Grouping::Alone => "",
                Grouping::Leader { .. } => "{",
                Grouping::Member => "+",
            };
            format!("{mark}{}={}:{:x}", spec.name, spec.attr.kind, spec.attr.config)
        };
        self.parse(text).iter().map(describe).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn names_become_types_and_configs() {
    let machine = Machine::new(UNIFORM);
    for (text, expected) in [
        ("cycles, cs,ref-cycles", "cycles=0:0 cs=1:3 ref-cycles=0:9"),
        ("branch-misses,branch-load-misses", "branch-misses=0:5 branch-load-misses=3:10005"),
        (
            "LLC-stores,l1d-miss-prefetch,dTLB",
            "LLC-stores=3:102 l1d-miss-prefetch=3:10200 dTLB=3:3",
        ),
        ("r1a8:u,cpu/r0x3c/", "r1a8:u=4:1a8 cpu/r0x3c/=4:3c"),
        ("cpu/event=0x1c2,umask=3,edge/,cs", "cpu/event=0x1c2,umask=3,edge/=4:1000403c2 cs=1:3"),
        ("cpu/umask=2,mem-loads/", "cpu/umask=2,mem-loads/=4:2cd"),
        ("MEM-LOADS,cpu/event=mem-loads/", "MEM-LOADS=4:1cd cpu/event=mem-loads/=4:1cd"),
        ("cpu/by-unit,umask=7/", "cpu/by-unit,umask=7/=4:711"),
        ("cpu/instructions,edge/", "cpu/instructions,edge/=4:400c0"),
        ("software/config=2,name='a,b/c'/", "a,b/c=1:2"),
        (
            "sched:sched_switch:k,9p:9p_client_req",
            "sched:sched_switch:k=2:12c 9p:9p_client_req=2:190",
        ),
        ("sched:*wak*", "sched:sched_wakeup=2:12e sched:sched_waking=2:12d"),
        ("s?hed:sched_[!w]*/period=2/u", "sched:sched_switch:u=2:12c"),
        ("imc/reads/", "uncore_imc_0/reads/=20:4 uncore_imc_1/reads/=21:5"),
        (
            "cs,g{cycles,sched:sched_switch},dummy",
            "cs=1:3 {cycles=0:0 +sched:sched_switch=2:12c dummy=1:9",
        ),
    ] {
        assert_eq!(machine.summary(text), expected);
    }
}

#[test]
fn sysfs_supplies_units_cpus_and_further_words() {
    let machine = Machine::new(UNIFORM);
    let reads = machine.parse("reads").remove(0);
    assert_eq!((&*reads.unit, reads.scale, reads.uncore), ("MiB", 1.0 / 16384.0, true));
    assert_eq!((reads.cpus, reads.family.as_deref()), (Some(vec![0]), Some("reads")));
    assert_eq!(machine.one("mem-loads/ldlat=30/").attr.config1, 30);
    assert_eq!(machine.one("software/config=1/").unit, "msec");
    let terms = machine.one("cycles/period=1000,call-graph=dwarf,stack-size=4096,no-inherit/");
    let sampling = terms.sampling;
    assert_eq!((sampling.period, sampling.stack_size), (Some(1000), Some(4096)));
    assert_eq!((sampling.call_graph.as_deref(), sampling.inherit), (Some("dwarf"), Some(false)));
}

#[test]
fn a_hybrid_cpu_gets_one_event_and_one_group_for_each_pmu() {
    let machine = Machine::new(HYBRID);
    for (text, expected) in [
        ("cycles:u", "cpu_core/cycles/u=0:400000000 cpu_atom/cycles/u=0:a00000000"),
        ("LLC-loads", "cpu_core/LLC-loads/=3:400000002 cpu_atom/LLC-loads/=3:a00000002"),
        ("r3c", "cpu_core/r3c/=4:3c cpu_atom/r3c/=10:3c"),
        ("cpu/event=1/", "cpu_core/event=1/=4:1 cpu_atom/event=1/=10:1"),
        ("cpu_atom/branches/,slots,cs", "cpu_atom/branches/=0:a00000004 slots=4:4 cs=1:3"),
        (
            "{cycles,cs,branches}",
            "{cpu_core/cycles/=0:400000000 +cs=1:3 +cpu_core/branches/=0:400000004 \
             {cpu_atom/cycles/=0:a00000000 +cpu_atom/branches/=0:a00000004",
        ),
    ] {
        assert_eq!(machine.summary(text), expected);
    }
    let cpus: Vec<_> = machine.parse("cycles").into_iter().map(|s| (s.cpus, s.uncore)).collect();
    assert_eq!(cpus, [(Some(vec![0, 1, 2, 3]), false), (Some(vec![4, 5]), false)]);
}

#[test]
fn an_arm_pmu_is_limited_to_its_cpus_only_if_there_are_others() {
    let cpus = |online| Machine::new(&[ARM, &[("online", online)]].concat()).one("cpu_cycles").cpus;
    assert_eq!(cpus("0-3"), None);
    assert_eq!(cpus("0-5"), Some(vec![0, 1, 2, 3]));
}

#[test]
fn generic_events_of_big_and_little_cores_have_each_pmus_own_code() {
    let machine = Machine::new(&[ARM, BIG_ARM, &[("online", "0-5")]].concat());
    let codes = |text| Vec::from_iter(machine.parse(text).iter().map(|spec| spec.own_code));
    assert_eq!(codes("cycles"), [Some((8, 0x11)), Some((9, 0x11))]);
    assert_eq!(codes("branches"), [Some((8, 0xc)), Some((9, 0x21))]);
    assert_eq!(codes("ref-cycles"), [None, None]);
    assert_eq!(Machine::new(HYBRID).parse("cycles")[0].own_code, None);
}

#[test]
fn modifiers_set_flags_and_combine_with_the_groups() {
    use flag::*;
    let machine = Machine::new(UNIFORM);
    for (text, expected) in [
        ("cycles", 0),
        ("cycles:u", EXCLUDE_KERNEL | EXCLUDE_HV),
        ("cpu/event=1/kh", EXCLUDE_USER),
        ("cycles:G", EXCLUDE_HOST),
        ("cycles:HI", EXCLUDE_GUEST | EXCLUDE_IDLE),
        ("cycles:pp", 2 << PRECISE_IP_SHIFT | EXCLUDE_GUEST),
        ("cycles:De", PINNED | EXCLUSIVE),
    ] {
        assert_eq!(machine.one(text).attr.flags, expected, "{text}");
    }
    let group = machine.parse("{cycles:k,cs}:uDSW");
    assert_eq!(group[0].attr.flags, EXCLUDE_HV | PINNED);
    assert_eq!(group[1].attr.flags, EXCLUDE_HV | EXCLUDE_KERNEL);
    assert!(group.iter().all(|spec| spec.sample_read && spec.weak_group));
    assert!(machine.one("cycles:P").most_precise && machine.one("cs:b").shared_counter);
}

#[test]
fn breakpoints_have_an_address_a_length_and_an_access() {
    let machine = Machine::new(UNIFORM);
    for (text, expected) in [
        ("mem:0x1000", (0x1000, 4, 3, false)),
        ("mem:4096/8:w", (0x1000, 8, 2, false)),
        ("mem:0x10/2:rw:u", (0x10, 2, 3, true)),
        ("mem:0x10:u", (0x10, 4, 3, true)),
        ("mem:0x10/1:w/name=x/u", (0x10, 1, 2, true)),
    ] {
        let attr = machine.one(text).attr;
        let user_only = attr.has_flag(flag::EXCLUDE_KERNEL);
        assert_eq!((attr.config1, attr.config2, attr.bp_type, user_only), expected, "{text}");
    }
}

#[test]
fn filters_reach_only_tracepoints_and_add_up() {
    let mut specs = Machine::new(UNIFORM).parse("cs,sched:sched_switch");
    set_filter(&mut specs, "a == 1").unwrap();
    set_filter(&mut specs, "b").unwrap();
    assert_eq!((&specs[0].filter, specs[1].filter.as_deref()), (&None, Some("(a == 1) && (b)")));
    assert!(set_filter(&mut specs[..1], "a").is_err());
}

#[test]
fn mistakes_are_named_and_near_misses_get_a_suggestion() {
    let machine = Machine::new(UNIFORM);
    for (text, expected) in [
        ("cs,cylces", "bad event 'cylces': no such event; did you mean 'cycles'?"),
        ("instuctions:u", "did you mean 'instructions'?"),
        ("sched:sched_swich", "did you mean 'sched:sched_switch'?"),
        ("sched_switch", "did you mean 'sched:sched_switch'?"),
        ("cpu/mem-lods/", "did you mean 'mem-loads'?"),
        ("cpu/evnt=1/", "unknown term 'evnt'; did you mean 'event'?"),
        ("cpv/event=1/", "no such event or PMU; did you mean 'cpu'?"),
        ("zzzzzzzz", "no such event (`dwell list`"),
        ("iTLB-stores", "no such event"),
        ("sched:x*", "no tracepoint matches"),
        ("cpu/umask=256/", "'umask' goes up to 0xff"),
        ("cpu/by-unit/", "needs a value for 'umask'"),
        ("cpu/event=1", "closing '/'"),
        ("cycles/period=x/", "'period' needs a number"),
        ("cycles:z", "'z' is not a modifier"),
        ("cycles:uu", "given twice"),
        ("cycles:pppp", "up to 'ppp'"),
        ("{cs,{cs}}", "do not nest"),
        ("{cs", "lacks its '}'"),
        ("cs}", "expected a comma"),
        ("cs,", "a name is missing"),
        ("mem:zero", "expected mem:ADDRESS"),
        ("mem:0/9", "1 to 8 bytes"),
        ("mem:0:wx", "both execution and data"),
    ] {
        let message = machine.try_parse(text).expect_err(text).to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn no_piece_of_a_valid_list_panics() {
    let machine = Machine::new(HYBRID);
    let sysfs = Sysfs::at(machine.0.path());
    let text = "é{r1/name='é,'/u,mem:0x8/4:w}:k,s*:[a-z]*:u";
    assert!(parse(text, &sysfs).is_ok());
    let ends: Vec<_> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
    for (index, &start) in ends.iter().enumerate() {
        for &end in &ends[index..] {
            assert!(parse(&text[start..end], &sysfs).map_or(true, |specs| !specs.is_empty()));
        }
    }
}
