//! What a recording holds, and what it lacks: each loss with its share and its remedy.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use dwell_format::notes::{Cause, Gap, Gaps};
use dwell_format::record::kind;
use dwell_format::text::{counted, printable};
use dwell_kernel::tracer::{Losses, State};

use crate::CallGraph;
use crate::plan::BPF_RING_PER_CPU_RING;
use crate::stream::{End, Kind, Loss};

/// The settings that a remedy would change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remedies {
    pub ring_bytes: usize,
    /// The limit on locked memory set the rings' size.
    pub rings_shrunk: bool,
    pub bpf_ring_bytes: usize,
    pub stack_bytes: usize,
    /// The walker would take the samples if the recorder could load it.
    pub lacks_bpf: bool,
    pub has_edges: bool,
}

/// Samples, and the nanoseconds of those that stand for time.
#[derive(Clone, Copy, Default)]
struct Amount {
    count: u64,
    time: u64,
}

#[derive(Default)]
pub struct Ledger {
    remedies: Remedies,
    /// The sampled event whose periods are running time.
    clock_event: Option<usize>,
    pub samples: u64,
    clock: Amount,
    waits: Amount,
    /// Of samples and of waits.
    ends: [BTreeMap<End, Amount>; 2],
    lost_samples: u64,
    lost_task_records: u64,
    dropped_by_pmu: u64,
    throttled: u64,
    tracer: Losses,
    /// How the counts that run through a whole recording stood when this file began.
    earlier_tracer: Losses,
    earlier_running: Option<Loss>,
    pauses: u64,
    written_unplaced: [u64; State::ALL.len()],
    late_cpus: BTreeSet<u32>,
    /// How often an exec ended the events, and the first program that did.
    ended_execs: Option<(u64, String)>,
    /// The latest of each other kind.
    others: Vec<Loss>,
}

impl Ledger {
    pub fn new(remedies: Remedies, clock_event: Option<usize>) -> Self {
        Self { remedies, clock_event, ..Self::default() }
    }

    pub fn count(&mut self, kind: &Kind) {
        let (is_wait, end, time) = match kind {
            Kind::Sample(sample) => {
                let time =
                    if Some(sample.event as usize) == self.clock_event { sample.period } else { 0 };
                (false, sample.stack.as_ref().map(|stack| stack.end), time)
            }
            Kind::Waited { wait, .. } => {
                (true, wait.user.as_ref().map(|stack| stack.end), wait.measured.duration)
            }
            Kind::Other(_, recorded) => {
                return self.throttled += u64::from(recorded.record().kind == kind::THROTTLE);
            }
            Kind::Loss(loss) => return self.lose(loss),
            _ => return,
        };
        self.samples += 1;
        let add = |amount: &mut Amount| {
            *amount = Amount { count: amount.count + 1, time: amount.time + time }
        };
        if time > 0 {
            add(if is_wait { &mut self.waits } else { &mut self.clock });
        }
        if let Some(end) = end.filter(|&end| end != End::Whole) {
            add(self.ends[usize::from(is_wait)].entry(end).or_default());
        }
    }

    fn lose(&mut self, loss: &Loss) {
        match loss {
            Loss::Samples { count, .. } => self.lost_samples += count,
            Loss::TaskRecords { count, .. } => self.lost_task_records += count,
            Loss::DroppedByPmu(count) => self.dropped_by_pmu += count,
            Loss::Tracer(losses) => self.tracer = losses.since(&self.earlier_tracer),
            Loss::RunningTime { .. } if self.earlier_running.as_ref() == Some(loss) => {}
            Loss::Paused => self.pauses += 1,
            Loss::LateCpu(cpu) => drop(self.late_cpus.insert(*cpu)),
            Loss::EventsEnded(program) => {
                self.ended_execs.get_or_insert_with(|| (0, printable(program).into())).0 += 1
            }
            other => {
                self.others.retain(|old| !other.replaces(old));
                self.others.push(other.clone());
            }
        }
    }

    /// What the running counts say so far belongs to earlier files.
    pub fn settle_earlier(&mut self) {
        self.earlier_tracer = std::mem::take(&mut self.tracer);
        let is_running_time = |loss: &mut Loss| matches!(loss, Loss::RunningTime { .. });
        self.earlier_running = self.others.extract_if(.., is_running_time).next();
    }

    /// The time without a thread that has no sample yet, in the order of [`State::ALL`].
    pub fn take_unplaced_time(&mut self) -> [u64; State::ALL.len()] {
        let written = std::mem::replace(&mut self.written_unplaced, self.tracer.unplaced_time);
        let fresh = std::array::from_fn(|state| self.tracer.unplaced_time[state] - written[state]);
        self.samples += fresh.iter().filter(|&&time| time > 0).count() as u64;
        self.waits.time += fresh.iter().sum::<u64>();
        fresh
    }

    /// What the lost samples would have come to, if all were the clock's.
    fn lost_time(&self) -> u64 {
        let has_other_events =
            self.samples > self.clock.count + self.waits.count + State::ALL.len() as u64;
        let period = self.clock.time.checked_div(self.clock.count).filter(|_| !has_other_events);
        period.unwrap_or(0) * self.lost_samples
    }

    fn share(&self, amount: Amount) -> String {
        let (part, whole, what) = match amount.time {
            0 => (amount.count, self.samples + self.lost_samples, "samples"),
            time => (time, self.clock.time + self.waits.time + self.lost_time(), "time"),
        };
        match 100.0 * part as f64 / whole.max(part).max(1) as f64 {
            ..0.05 => format!(", under 0.1% of the {what}"),
            percent => format!(", {percent:.1}% of the {what}"),
        }
    }

    pub fn gaps(&self) -> Gaps {
        let mut gaps = Vec::new();
        let mut add = |cause, Amount { count, time }, text: String| {
            gaps.extend((count > 0).then_some(Gap { cause, count, nanoseconds: time, text }));
        };
        self.add_lost_records(&mut add);
        for (is_wait, ends) in [false, true].into_iter().zip(&self.ends) {
            for (&end, &amount) in ends {
                let (cause, text) = self.describe_end(end, is_wait, amount);
                add(cause, amount, text + &self.share(amount));
            }
        }
        self.add_tracer_losses(&mut add);
        self.add_left_out(&mut add);
        Gaps(gaps)
    }

    fn larger_rings(&self) -> String {
        let Remedies { ring_bytes, bpf_ring_bytes, rings_shrunk, .. } = self.remedies;
        match rings_shrunk {
            true => "raise kernel.perf_event_mlock_kb or `ulimit -l` for larger rings".to_owned(),
            false => format!(
                "try -m {}M",
                (4 * ring_bytes.max(bpf_ring_bytes / BPF_RING_PER_CPU_RING)).div_ceil(1 << 20)
            ),
        }
    }

    fn add_lost_records(&self, add: &mut impl FnMut(Cause, Amount, String)) {
        let (larger, of) = (self.larger_rings(), |count| Amount { count, time: 0 });
        let lost = Amount { count: self.lost_samples, time: self.lost_time() };
        let samples = counted(lost.count, "sample");
        add(
            Cause::SAMPLES_LOST,
            lost,
            format!("{samples} lost to a full ring ({larger}, or a lower -F){}", self.share(lost)),
        );
        let records = counted(self.lost_task_records, "task or map record");
        add(
            Cause::TASK_RECORDS_LOST,
            of(self.lost_task_records),
            format!("{records} lost, so some names may be wrong ({larger})"),
        );
        let samples = counted(self.dropped_by_pmu, "sample");
        add(
            Cause::DROPPED_BY_PMU,
            of(self.dropped_by_pmu),
            format!("{samples} dropped by the PMU (try a lower -F)"),
        );
        let pauses = counted(self.throttled, "pause");
        add(
            Cause::THROTTLED,
            of(self.throttled),
            format!("{pauses} in sampling forced by the kernel (try a lower -F)"),
        );
    }

    fn describe_end(&self, end: End, is_wait: bool, amount: Amount) -> (Cause, String) {
        let stacks = match is_wait {
            true => format!("{} of the waits' stacks", amount.count),
            false => counted(amount.count, "stack"),
        };
        let (copied, most) = (self.remedies.stack_bytes, CallGraph::MAX_STACK_BYTES as usize);
        match end {
            End::CutAtSampleCopy => {
                let remedy = match self.remedies.lacks_bpf {
                    _ if copied < most => format!("try --call-graph dwarf,{most}"),
                    true => {
                        "with CAP_BPF and CAP_PERFMON, as root has, stacks need no copy".to_owned()
                    }
                    false => "try --call-graph fp".to_owned(),
                };
                (Cause::CUT_AT_COPY, format!("{stacks} cut at {copied} bytes ({remedy})"))
            }
            End::CutAtWalkerCopy => (
                Cause::CUT_AT_COPY,
                format!("{stacks} cut for being too large to copy, at a place not seen before"),
            ),
            End::CutAtKernelLimit => {
                let remedy = "try --call-graph dwarf, or raise kernel.perf_event_max_stack";
                (Cause::CUT_AT_DEPTH, format!("{stacks} cut at the limit on frames ({remedy})"))
            }
            End::CutAtDepth(frames) => {
                (Cause::CUT_AT_DEPTH, format!("{stacks} cut at {frames} frames"))
            }
            End::Lost if is_wait => {
                let (time, remedy) = (milliseconds(amount.time), self.larger_rings());
                (
                    Cause::STACKS_LOST,
                    format!("{time} of waits lost their stacks to a full ring ({remedy})"),
                )
            }
            End::Lost => (
                Cause::STACKS_LOST,
                format!("{stacks} lost to a full ring ({})", self.larger_rings()),
            ),
            End::WithoutRuntime => (
                Cause::RUNTIME_FRAMES_MISSING,
                format!("{stacks} without some frames of Python or Java, which could not be read"),
            ),
            End::Guessed => (
                Cause::GUESSED,
                format!(
                    "{stacks} with a guessed caller, in code without usable unwind tables (a caller may be wrong or missing)"
                ),
            ),
            End::CutUnwinding | End::Whole => (
                Cause::CUT_UNWINDING,
                format!(
                    "{stacks} cut where unwinding failed, in code without tables or frame pointers"
                ),
            ),
        }
    }

    fn add_tracer_losses(&self, add: &mut impl FnMut(Cause, Amount, String)) {
        let (losses, larger) = (&self.tracer, self.larger_rings());
        let time = losses.unplaced_time.iter().sum();
        let unplaced = Amount { count: u64::from(time > 0), time };
        let text = format!(
            "{} of waits lost their stacks and threads to a full ring and a full table of totals ({larger}){}",
            milliseconds(time),
            self.share(unplaced)
        );
        add(Cause::THREADS_LOST, unplaced, text);
        let (count, what) = (
            losses.summed_waits,
            if self.remedies.has_edges { ", without their wakers" } else { "" },
        );
        let text = format!(
            "{} found the ring full and went into totals{what} ({larger})",
            counted(count, "wait")
        );
        add(Cause::WAKES_LOST, Amount { count, time: 0 }, text);
        let count = losses.unfollowed_threads;
        let text = format!(
            "{} missing: the kernel had no memory to follow them",
            counted(count, "thread")
        );
        add(Cause::UNFOLLOWED_THREADS, Amount { count, time: 0 }, text);
        let estimated = Amount { count: losses.estimated_waits, time: losses.estimated_time };
        let text = format!(
            "{} estimated from CPU time, as the kernel skipped a switch{}",
            counted(estimated.count, "wait"),
            self.share(estimated)
        );
        add(Cause::SWITCH_INS_ESTIMATED, estimated, text);
    }

    fn add_left_out(&self, add: &mut impl FnMut(Cause, Amount, String)) {
        let mut add = |cause, count: u64, text| add(cause, Amount { count, time: 0 }, text);
        let cpus = Vec::from_iter(self.late_cpus.iter().map(u32::to_string));
        let text = format!(
            "nothing sampled on CPU {}, which came online later (record again)",
            cpus.join(",")
        );
        add(Cause::LATE_CPUS, cpus.len() as u64, text);
        if let Some((count, program)) = &self.ended_execs {
            let text = format!(
                "the kernel ended the events at {} of a setuid or setgid program, such as {program}, so what ran from there is missing or has no names (record with -a or -G, or as the program's user and group)",
                counted(*count, "exec")
            );
            add(Cause::EVENTS_ENDED_AT_EXEC, *count, text);
        }
        let text = format!(
            "nothing recorded in {} between `disable` and `enable`, when threads may have run or waited",
            counted(self.pauses, "pause")
        );
        add(Cause::PAUSED, self.pauses, text);
        for loss in &self.others {
            match loss {
                Loss::CgroupReplaced(name) => {
                    let text = format!(
                        "the cgroup {} was made anew, so the first tenth of a second of its new processes is missing, with the waits that began then",
                        printable(name.as_bytes())
                    );
                    add(Cause::CGROUP_REPLACED, 1, text);
                }
                &Loss::WindowShortened { held, wanted, memory } => {
                    let text = format!(
                        "the window was shortened to {:.3} s of {:.3} s, to fit {:.1} MiB of memory (raise --window-memory, or lower -F)",
                        held as f64 / 1e9,
                        wanted as f64 / 1e9,
                        memory as f64 / f64::from(1 << 20)
                    );
                    add(Cause::WINDOW_SHORTENED, 1, text);
                }
                Loss::RuntimesRefused(reasons) => {
                    reasons.iter().for_each(|text| add(Cause::RUNTIME_REFUSED, 1, text.clone()))
                }
                Loss::ChildrenLeftOut(pids) => {
                    let children = counted(pids.len() as u64, "running child");
                    add(
                        Cause::CHILDREN_LEFT_OUT,
                        pids.len() as u64,
                        format!("{children} of the target not recorded (add --descendants)"),
                    );
                }
                &Loss::ProcessesRefused(count) => {
                    add(
                        Cause::PROCESSES_REFUSED,
                        count,
                        format!("left out {count} of the user's processes, which need CAP_PERFMON"),
                    );
                }
                Loss::MapsHidden(pids) => {
                    let text = format!(
                        "cannot read /proc/{}/maps ({} like it), so that code has no names (run with CAP_SYS_PTRACE)",
                        pids[0],
                        pids.len()
                    );
                    add(Cause::NAMES_MISSING, pids.len() as u64, text);
                }
                &Loss::RunningTime { threads, sampled, measured } => {
                    let cause = if sampled > measured {
                        "a hypervisor may have stolen the rest (record again on a quieter host)"
                    } else {
                        "its timer skipped ticks, or went with a short-lived child (try --off-cpu, which samples each CPU)"
                    };
                    let text = format!(
                        "{} sampled as running for {} while the kernel measured {}: {cause}",
                        counted(threads, "thread"),
                        milliseconds(sampled),
                        milliseconds(measured)
                    );
                    add(Cause::RUNNING_TIME_DIFFERS, threads, text);
                }
                Loss::RulesRefused(error) => add(
                    Cause::RULES_REFUSED,
                    1,
                    format!("some stacks had to be copied: {}", printable(error.as_bytes())),
                ),
                _ => {}
            }
        }
    }
}

fn milliseconds(nanoseconds: u64) -> String {
    format!("{:.3} ms", nanoseconds as f64 / 1e6)
}

/// Displays as the closing line.
#[derive(Debug, Default)]
pub struct Summary {
    pub(super) name: String,
    pub(super) samples: u64,
    pub(super) bytes: u64,
    pub(super) gaps: Gaps,
}

impl Summary {
    /// Whether anything was lost, cut, estimated or left out, which not even a quiet recording
    /// passes over.
    pub fn has_gaps(&self) -> bool {
        !self.gaps.0.is_empty()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (samples, megabytes) = (counted(self.samples, "sample"), self.bytes as f64 / 1e6);
        let gaps: Vec<_> = self.gaps.0.iter().map(|gap| &gap.text[..]).collect();
        let gaps = if gaps.is_empty() { "nothing lost".to_owned() } else { gaps.join("; ") };
        write!(out, "wrote {samples} ({megabytes:.3} MB) to {}; {gaps}", self.name)
    }
}
