//! What is worth telling of a recording: the substance of `dwell why`.

mod route;
mod stalls;
mod stuck;

use std::cmp::Reverse;

use hashbrown::HashSet;
pub use route::{Leg, Process, Route};
pub use stalls::Stall;
pub use stuck::{Holder, Stuck};

use super::durations::Durations;
use super::waits::Places;
use super::{Result, ThreadId, Timeline, Wait};

const MILLISECOND: u64 = 1_000_000;

#[derive(Debug)]
pub struct Findings<'a> {
    /// Each is a cycle, in which every thread waits for the next.
    pub deadlocks: Vec<Vec<Stuck<'a>>>,
    pub hangs: Vec<Stuck<'a>>,
    /// Of a command's main thread, or else of the busiest thread, if any is busy.
    pub route: Option<Route<'a>>,
    /// The worst first.
    pub stalls: Vec<Stall<'a>>,
    pub starvation: Option<Shortage>,
    pub throttling: Option<Shortage>,
    /// Threads that hardly ran and are in no finding, by where they slept. The largest group first.
    pub idle: Vec<Idle>,
    /// Whether no thread ran at all.
    pub is_at_standstill: bool,
}

/// Time in which threads could have run, and did not get a CPU.
#[derive(Clone, Copy, Debug)]
pub struct Shortage {
    /// Over all threads, as is `running`.
    pub nanoseconds: u64,
    pub running: u64,
    /// The thread that lacked most, and how much.
    pub worst: (ThreadId, u64),
    /// The longest wait of this kind, which lacked a CPU from its wake-up on.
    pub longest: Wait,
}

#[derive(Debug)]
pub struct Idle {
    pub threads: Vec<ThreadId>,
    /// The longest sleep of the first of them.
    pub wait: Wait,
}

/// What one thread's life adds up to.
#[derive(Clone, Copy, Default)]
struct Account {
    life: u64,
    running: u64,
    /// Time without a CPU: for want of one, and of quota.
    short: [u64; 2],
    sleeps: u64,
    usual_sleep: u64,
    longest_sleep: Option<Wait>,
    /// Whether one sleep lasted from before the recording until after it.
    has_never_run: bool,
}

impl Timeline {
    pub fn findings(&self) -> Result<Findings<'_>> {
        let mut accounts = vec![Account::default(); self.threads.len()];
        let (mut places, mut longest) = (Places::new(self), [None::<Wait>; 2]);
        for thread in self.followed() {
            let (life, account) = (self.life(thread), &mut accounts[thread.0 as usize]);
            let (mut sleeps, mut waited) = (Durations::default(), 0);
            self.for_each_wait(thread, |wait| {
                let within =
                    |from: u64| wait.end.min(life.end).saturating_sub(from.max(life.start));
                let (kind, short) = (usize::from(wait.marks.is_throttled), within(wait.woken));
                waited += within(wait.begin);
                account.short[kind] += short;
                if longest[kind].is_none_or(|it| it.end - it.woken < short) {
                    longest[kind] = Some(wait);
                }
                if wait.is_sleep()
                    && account.longest_sleep.is_none_or(|it| it.blocked() < wait.blocked())
                {
                    account.longest_sleep = Some(wait);
                }
                account.has_never_run |=
                    wait.is_sleep() && wait.marks.is_found && wait.marks.is_cut;
                // Of some sleeps the length is unknown, and a child takes as long as it takes.
                if wait.is_sleep() && !wait.marks.is_found && !wait.marks.is_cut {
                    sleeps.add(wait.blocked());
                    let is_short = wait.blocked() < stalls::SHORTEST;
                    if is_short || !self.exits_on_waking(&wait) || self.is_lock(&wait) {
                        places.of(wait.state, wait.stack).add(wait.blocked(), &wait);
                    }
                }
            })?;
            let known = self.known_until(thread).clamp(life.start, life.end);
            (account.life, account.running) =
                (life.end - life.start, (known - life.start).saturating_sub(waited));
            (account.sleeps, account.usual_sleep) = (sleeps.count, sleeps.median());
        }

        let (deadlocks, hangs) = stuck::find(self)?;
        let told: HashSet<_> =
            deadlocks.iter().flatten().chain(&hangs).flat_map(|it| it.threads.clone()).collect();
        let mut stalls = stalls::find(self, &places.list, &accounts)?;
        stalls.retain(|stall| {
            let Wait { thread, end, .. } = stall.waits[0];
            !(told.contains(&thread)
                && self.thread(thread).last_sleep.is_some_and(|it| it.end == end))
        });
        let route = self.subject(&accounts).map(|thread| route::find(self, thread)).transpose()?;
        let mut named: HashSet<_> =
            route.iter().flat_map(|route| &route.threads).copied().collect();
        for stuck in deadlocks.iter().flatten().chain(&hangs) {
            named.extend(&stuck.threads);
            named.extend(stuck.holder.as_ref().and_then(|holder| holder.thread));
        }
        for stall in &stalls {
            named.extend(stall.waits.iter().chain(&stall.echoes).map(|wait| wait.thread));
            named.extend(stall.cause.as_ref().map(|cause| cause.thread));
        }
        let mut followed = self.followed().map(|thread| &accounts[thread.0 as usize]).peekable();
        Ok(Findings {
            is_at_standstill: followed.peek().is_some() && followed.all(|it| it.has_never_run),
            starvation: self.shortage(&accounts, 0, longest[0]),
            throttling: self.shortage(&accounts, 1, longest[1]),
            idle: self.idle(&accounts, &named),
            deadlocks,
            hangs,
            route,
            stalls,
        })
    }

    /// The deadlocks and the hangs of [`Timeline::findings`], without the cost of the rest.
    pub fn stuck(&self) -> Result<(Vec<Vec<Stuck<'_>>>, Vec<Stuck<'_>>)> {
        stuck::find(self)
    }

    fn is_lock(&self, wait: &Wait) -> bool {
        self.manner(wait.state, wait.stack) == super::Manner::Lock
    }

    fn subject(&self, accounts: &[Account]) -> Option<ThreadId> {
        if self.is_command {
            return self.targets.first().copied();
        }
        let running = |thread: &ThreadId| accounts[thread.0 as usize].running;
        let busiest = self.followed().max_by_key(running);
        busiest.filter(|thread| running(thread) > (self.span.end - self.span.start) / 10)
    }

    fn shortage(
        &self,
        accounts: &[Account],
        kind: usize,
        longest: Option<Wait>,
    ) -> Option<Shortage> {
        let sum =
            |part: &dyn Fn(&Account) -> u64| accounts.iter().map(part).fold(0, u64::saturating_add);
        let (nanoseconds, running) = (sum(&|it| it.short[kind]), sum(&|it| it.running));
        let worst = self.followed().map(|thread| (thread, accounts[thread.0 as usize].short[kind]));
        let worst = worst.max_by_key(|&(_, time)| time)?;
        let span = self.span.end - self.span.start;
        // Some queueing for a CPU is normal. Any throttling is a limit that someone can lift.
        let least = match kind {
            0 => (running / 4).max(span / 10).max(50 * MILLISECOND),
            _ => (span / 100).max(10 * MILLISECOND),
        };
        (nanoseconds >= least).then_some(Shortage {
            nanoseconds,
            running,
            worst,
            longest: longest?,
        })
    }

    fn idle(&self, accounts: &[Account], named: &HashSet<ThreadId>) -> Vec<Idle> {
        let span = self.span.end - self.span.start;
        let mut groups = std::collections::BTreeMap::new();
        for thread in self.followed().filter(|thread| !named.contains(thread)) {
            let account = &accounts[thread.0 as usize];
            if let Some(wait) = account.longest_sleep
                // A parent that waits for its child is part of the job.
                && (wait.marks.is_cut || self.manner(wait.state, wait.stack) != super::Manner::Child)
                && account.life >= span / 2
                && account.running <= account.life / 100
                && account.sleeps <= account.life / (20 * MILLISECOND) + 10
            {
                let group = groups.entry(self.functions(wait.stack));
                group.or_insert(Idle { threads: Vec::new(), wait }).threads.push(thread);
            }
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.threads.len()));
        groups
    }
}
