//! The answer, for someone who has never used a profiler.

use dwell_analysis::causes::findings::{Findings, Idle, Leg, Route, Shortage, Stall, Stuck};
use dwell_analysis::causes::{Activity, Manner, ThreadId, Timeline, Wait};
use dwell_format::text::counted;
use unicode_width::UnicodeWidthStr;

use super::Advice;
use crate::commands::wording::{self, WIDTH, cut, labelled, percent, short_chain, time};

const MOST_LINES: usize = 60;
/// Of the threads of a deadlock, and of the places of a program that stands still.
const MOST_LISTED: usize = 5;
const UNSEEN: &str = "Goroutines and async tasks wait where the scheduler cannot see, so only their threads show here.";
const GIL_REMEDY: &str =
    "processes in place of threads, or native code that lets the GIL go, for that work";

type Lines = Vec<String>;

struct Writer<'a> {
    timeline: &'a Timeline,
    advice: &'a Advice<'a>,
}

pub fn answer(timeline: &Timeline, findings: &Findings<'_>, advice: &Advice<'_>) -> Lines {
    let writer = Writer { timeline, advice };
    let Findings { deadlocks, hangs, route, stalls, starvation, throttling, idle, .. } = findings;
    let mut kinds: [Vec<Lines>; 6] = [
        deadlocks.iter().map(|cycle| writer.deadlock(cycle)).collect(),
        hangs.iter().map(|stuck| writer.hang(stuck)).collect(),
        route.iter().map(|route| writer.route(route)).collect(),
        stalls.iter().map(|stall| writer.stall(stall)).collect(),
        throttling.iter().map(|shortage| writer.throttling(shortage)).collect(),
        starvation.iter().map(|shortage| writer.starvation(shortage)).collect(),
    ];
    if !timeline.is_command {
        // What keeps a server busy is no fault, so it comes last.
        kinds[2..].rotate_left(1);
    }
    let is_blameless = kinds.iter().map(Vec::len).sum::<usize>() == route.iter().len();

    let mut end = Vec::new();
    if is_blameless {
        let beyond = if route.is_some() { "Nothing else" } else { "Nothing" };
        end.push(format!("{beyond} to blame: no deadlock, hung thread, stall or shortage of CPU."));
    }
    if findings.is_at_standstill && is_blameless {
        end.extend(writer.standstill(idle));
    } else {
        end.extend(writer.idle(idle));
    }
    end.push(UNSEEN.to_owned());
    if advice.file != "-" {
        end.push(format!(
            "The recording is {}; `{}` lists its waits.",
            advice.file,
            advice.waits()
        ));
    }

    let mut lines = vec![writer.heading(), String::new()];
    let (blocks, left_out) = fit(kinds, MOST_LINES - lines.len() - end.len() - 1);
    lines.extend(blocks);
    if left_out > 0 {
        lines.push(format!(
            "Left out for room: {}, which --json gives.",
            counted(left_out, "lesser finding")
        ));
    }
    lines.extend(end);
    lines
}

/// Takes the first block of each kind, then the second, and so on while there is room. Gives their
/// lines in the order of the kinds, and how many blocks are left out.
fn fit<const KINDS: usize>(kinds: [Vec<Lines>; KINDS], mut room: usize) -> (Lines, u64) {
    let mut taken = [0; KINDS];
    for turn in 0..MOST_LINES {
        for (blocks, taken) in kinds.iter().zip(&mut taken).filter(|(_, taken)| **taken == turn) {
            if let Some(block) = blocks.get(turn).filter(|block| block.len() < room) {
                room -= block.len() + 1;
                *taken += 1;
            }
        }
    }
    let left_out = kinds.iter().map(Vec::len).sum::<usize>() - taken.iter().sum::<usize>();
    let blocks =
        kinds.into_iter().zip(taken).flat_map(|(blocks, taken)| blocks.into_iter().take(taken));
    (blocks.flat_map(|block| block.into_iter().chain([String::new()])).collect(), left_out as u64)
}

fn field(label: &str, text: String) -> Lines {
    labelled(label, [cut(&text, WIDTH - 9).into_owned()])
}

/// A command is of no use if it is cut.
fn more(command: String) -> Lines {
    labelled("more", [command])
}

impl Writer<'_> {
    fn thread(&self, id: ThreadId) -> String {
        wording::thread(self.timeline, id)
    }

    fn process(&self, id: ThreadId) -> String {
        let thread = self.timeline.thread(id);
        match &thread.command {
            Some(command) => command.to_string(),
            None if thread.is_followed => self.thread(id),
            None => format!("{}, outside the recording", self.thread(id)),
        }
    }

    fn when(&self, instant: u64) -> String {
        format!(
            "{:.2} s into the recording",
            instant.saturating_sub(self.timeline.span.start) as f64 / 1e9
        )
    }

    fn since(&self, waits: impl Iterator<Item = Wait>) -> String {
        match waits.filter(|wait| !wait.marks.is_found).map(|wait| wait.begin).max() {
            Some(begin) => format!("since {}", self.when(begin)),
            None => "since before the recording began".to_owned(),
        }
    }

    fn place(&self, wait: &Wait) -> Lines {
        wording::place(&self.timeline.functions(wait.stack))
    }

    fn heading(&self) -> String {
        let Timeline { span, targets, is_command, .. } = self.timeline;
        let followed = self.timeline.followed();
        let mut pids: Vec<_> = followed.clone().map(|id| self.timeline.thread(id).pid).collect();
        pids.sort_unstable();
        pids.dedup();
        let mut size = counted(followed.count() as u64, "thread");
        if pids.len() > 1 {
            size += &format!(" in {} processes", pids.len());
        }
        let length = time(span.end - span.start);
        match targets[..] {
            [command] if *is_command => {
                let life = self.timeline.life(command);
                let has_ended = self.timeline.thread(command).exit.is_some();
                let (verb, length) = (
                    if has_ended { "took" } else { "was watched for" },
                    time(life.end - life.start),
                );
                format!(
                    "`{}` {verb} {length}, with {size}.",
                    cut(&self.process(command), WIDTH / 2)
                )
            }
            [first, ref others @ ..] => {
                format!(
                    "Watched {} for {length}: {size}.",
                    wording::threads(self.timeline, first, others.len())
                )
            }
            [] => format!("Watched {size} for {length}."),
        }
    }

    /// What a stuck thread waits for, and who has it.
    fn lock(&self, stuck: &Stuck<'_>) -> Option<String> {
        let object = self.timeline.object_text(&stuck.wait)?;
        Some(match &stuck.holder {
            None if stuck.manner == Manner::Lock => format!("{object}, whose holder is unknown"),
            None => object,
            Some(holder) => match (holder.thread, &holder.name) {
                (Some(thread), _) if thread == stuck.wait.thread => {
                    format!("{object}, which it holds itself")
                }
                (Some(thread), _) => format!("{object}, held by {}", self.thread(thread)),
                (None, Some(name)) => format!("{object}, held by {name} (pid {})", holder.id),
                (None, None) => format!("{object}, held by thread {}", holder.id),
            },
        })
    }

    fn deadlock(&self, cycle: &[Stuck<'_>]) -> Lines {
        let since = self.since(cycle.iter().map(|stuck| stuck.wait));
        let mut lines = vec![match cycle.len() {
            1 => format!("Deadlock: a thread waits for its own lock, {since}"),
            count => format!("Deadlock: {count} threads wait for each other's locks, {since}"),
        }];
        for stuck in cycle.iter().take(MOST_LISTED) {
            lines.extend(field("who", self.thread(stuck.wait.thread)));
            lines.extend(self.place(&stuck.wait));
            lines.extend(labelled("for", self.lock(stuck)));
        }
        if cycle.len() > MOST_LISTED {
            lines.extend(field("", format!("and {} more", cycle.len() - MOST_LISTED)));
        }
        lines.extend(more(self.advice.stuck(cycle)));
        lines
    }

    fn hang(&self, stuck: &Stuck<'_>) -> Lines {
        let (wait, count) = (&stuck.wait, stuck.threads.len());
        let who = wording::threads(self.timeline, wait.thread, count - 1);
        let verb = match (wait.marks.is_cut, count) {
            (false, _) => "waited until killed",
            (_, 1) => "waits",
            _ => "wait",
        };
        let how = if stuck.manner == Manner::Lock { "for a lock" } else { "inside the kernel" };
        let mut lines =
            vec![format!("Hung: {who} {verb} {how}, {}", self.since([*wait].into_iter()))];
        lines.extend(self.place(wait));
        lines.extend(labelled("for", self.lock(stuck)));
        if let Some(doing) = stuck.holder.as_ref().and_then(|holder| holder.doing.as_ref()) {
            lines.extend(field(
                "cause",
                match doing.is_own {
                    true => format!("the holder was {}", wording::doing(doing.activity)),
                    false => {
                        format!("the holder waited while {}", wording::cause(self.timeline, doing))
                    }
                },
            ));
            lines.extend(wording::place(&doing.functions));
        }
        lines.extend(more(self.advice.stuck(std::slice::from_ref(stuck))));
        lines
    }

    fn route(&self, route: &Route<'_>) -> Lines {
        let (total, length) = (route.nanoseconds, time(route.nanoseconds));
        let mut lines = vec![match self.timeline.is_command {
            true => format!(
                "Critical path: what the {length} went on, following each wait to its cause"
            ),
            false => format!(
                "Critical path of the busiest thread, {}, over {length}",
                self.thread(route.thread)
            ),
        }];
        let activities = route.activities.iter().filter(|&&(_, time)| time >= total / 100).take(4);
        let shares = activities
            .map(|&(kind, time)| format!("{} {}", percent(time, total), wording::doing(kind)));
        lines.push(format!("  {}", shares.collect::<Vec<_>>().join(", ")));
        let row = |part: u64, text: &str| {
            format!("  {:>9} {:>4}  {}", time(part), percent(part, total), cut(text, WIDTH - 18))
        };
        if self.timeline.is_command && route.processes.len() > 1 {
            lines.push("  By process, each with its children:".to_owned());
            for process in &route.processes {
                let indent = "  ".repeat(process.depth.min(8));
                lines.push(row(process.nanoseconds, &(indent + &self.process(process.thread))));
            }
            if route.other_processes > 0 {
                lines.push(format!(
                    "{:18}and {} more, smaller or deeper",
                    "", route.other_processes
                ));
            }
        }
        if !route.legs.is_empty() {
            lines.push("  By function, each before its callers:".to_owned());
            lines.extend(route.legs.iter().map(|leg| row(leg.nanoseconds, &self.leg(route, leg))));
        }
        lines.extend(more(self.advice.route(route)));
        lines
    }

    fn leg(&self, route: &Route<'_>, leg: &Leg<'_>) -> String {
        let state = match leg.activity {
            Activity::Runnable => "no CPU",
            Activity::Timer => "asleep",
            Activity::StillWaiting => "waiting",
            Activity::Outside => "outside",
            activity => activity.name(),
        };
        let mut text = format!("{state:<9} ");
        let is_other = leg.thread_name != &*self.timeline.thread(route.thread).name;
        let functions = leg.functions.strip_suffix(&[leg.thread_name]).unwrap_or(&leg.functions);
        match functions {
            [] => return text + leg.thread_name,
            _ if is_other => text += &format!("{}: ", leg.thread_name),
            _ => {}
        }
        let waiter = leg.waiter.as_deref().filter(|functions| !functions.is_empty());
        let waiter = waiter.map(|functions| format!(", holding up {}", short_chain(functions, 30)));
        let waiter = waiter.unwrap_or_default();
        let room = (WIDTH - 18).saturating_sub(text.width() + waiter.width()).max(20);
        text + &short_chain(functions, room) + &waiter
    }

    fn stall(&self, stall: &Stall<'_>) -> Lines {
        let longest = &stall.waits[0];
        let is_for_gil = self.timeline.is_for_gil(longest);
        let what = match stall.manner {
            _ if is_for_gil => " for the GIL",
            Manner::Lock => " for a lock",
            Manner::Uninterruptible => " inside the kernel",
            _ => "",
        };
        let waits = match stall.count {
            1 => format!("a wait{what} took {}", time(longest.blocked())),
            count => format!(
                "{count} waits{what} took {} in all and up to {}",
                time(stall.nanoseconds),
                time(longest.blocked())
            ),
        };
        let mut lines = vec![match stall.usual {
            Some(usual) => format!("Stall: {waits}, where {} is usual", time(usual)),
            None => format!("Contention: {waits}"),
        }];
        let mut threads: Vec<_> = stall.waits.iter().map(|wait| wait.thread).collect();
        threads.sort_unstable();
        threads.dedup();
        let who = wording::threads(self.timeline, longest.thread, threads.len() - 1);
        let worst = if stall.count > 1 { "worst at " } else { "" };
        lines.extend(field("who", format!("{who}, {worst}{}", self.when(longest.begin))));
        lines.extend(self.place(longest));
        lines
            .extend(self.timeline.object_text(longest).into_iter().flat_map(|it| field("for", it)));
        lines.extend(
            stall.cause.iter().flat_map(|cause| wording::cause_lines(self.timeline, cause)),
        );
        if let [first, others @ ..] = &stall.echoes[..] {
            let name = &self.timeline.thread(first.thread).name;
            let place = short_chain(&self.timeline.functions(first.stack), 40);
            let others = match others.len() {
                0 => String::new(),
                count => format!(", and {}", counted(count as u64, "more place")),
            };
            lines.extend(field("also", format!("held up {name} in {place}{others}")));
        }
        if is_for_gil {
            lines.extend(field("try", GIL_REMEDY.to_owned()));
        }
        lines.extend(more(self.advice.stall(stall)));
        lines
    }

    fn shortage(&self, heading: String, shortage: &Shortage, remedy: &str) -> Lines {
        let Shortage { worst: (thread, lacked), longest, .. } = shortage;
        let (length, when) = (time(longest.end - longest.woken), self.when(longest.woken));
        let who = format!("most of all {}, for {}", self.thread(*thread), time(*lacked));
        let mut lines = vec![heading];
        lines.extend(field("who", who));
        lines.extend(field("worst", format!("{length} at once, {when}")));
        lines.extend(field("try", remedy.to_owned()));
        lines.extend(more(self.advice.shortage(shortage)));
        lines
    }

    fn throttling(&self, shortage: &Shortage) -> Lines {
        let (lacked, ran) = (time(shortage.nanoseconds), time(shortage.running));
        let heading = format!(
            "Throttled: the cgroup's CPU quota held threads back for {lacked}; they ran for {ran}"
        );
        self.shortage(
            heading,
            shortage,
            "a higher CPU limit for the container or service (cpu.max)",
        )
    }

    fn starvation(&self, shortage: &Shortage) -> Lines {
        let (lacked, ran) = (time(shortage.nanoseconds), time(shortage.running));
        let heading =
            format!("Starved: threads were ready but had no CPU for {lacked}; they ran for {ran}");
        self.shortage(
            heading,
            shortage,
            "more CPUs, fewer busy threads, or less other work on this machine",
        )
    }

    fn idlers(&self, idle: &Idle, width: usize) -> String {
        let name = &self.timeline.thread(idle.threads[0]).name;
        let mut text = match idle.threads.len() {
            1 => name.to_string(),
            count => format!("{name} and {} more", count - 1),
        };
        let functions = self.timeline.functions(idle.wait.stack);
        if !functions.is_empty() {
            text += &format!(" in {}", short_chain(&functions, width));
        }
        text
    }

    fn idle(&self, groups: &[Idle]) -> Option<String> {
        let count: usize = groups.iter().map(|idle| idle.threads.len()).sum();
        let places: Vec<_> = groups.iter().map(|idle| self.idlers(idle, 24)).collect();
        let mut line = format!("Idle: {}: {}", counted(count as u64, "thread"), places.join("; "));
        if line.width() > WIDTH {
            let mut names: Vec<_> =
                groups.iter().map(|idle| &*self.timeline.thread(idle.threads[0]).name).collect();
            names.dedup();
            line =
                format!("Idle: {}, such as {}", counted(count as u64, "thread"), names.join(", "));
        }
        (count > 0).then(|| cut(&line, WIDTH).into_owned())
    }

    /// An idle program and one that hangs on a reply look the same.
    fn standstill(&self, groups: &[Idle]) -> Lines {
        let mut lines =
            vec!["No thread ran at all. If one should have, this is where it is stuck:".to_owned()];
        for idle in groups.iter().take(MOST_LISTED) {
            let object =
                self.timeline.object_text(&idle.wait).map(|object| format!(", on {object}"));
            lines.push(format!("  {}{}", self.idlers(idle, WIDTH / 2), object.unwrap_or_default()));
        }
        if groups.len() > MOST_LISTED {
            lines.push(format!(
                "  and {}",
                counted((groups.len() - MOST_LISTED) as u64, "more place")
            ));
        }
        lines
    }
}
