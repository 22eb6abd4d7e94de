//! Tells when the target restarts in its cgroup, and follows a cgroup that is made anew.
//!
//! systemd removes a service's cgroup when it stops, and events on the old one would then stay
//! silent for ever.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use dwell_kernel::event::EventSpec;
use dwell_kernel::target::Cgroup;

use super::attach::program_of;
use super::probes::Request;
use super::{Pass, Sources};
use crate::plan::{Plan, Sampler};
use crate::stream::{Kind, Loss};
use crate::{Error, Notify};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// A cgroup of short jobs would otherwise fill the log.
const MOST_MESSAGES_A_MINUTE: u32 = 10;
/// Of the list of processes, whose first ones are the oldest.
const BYTES_READ: u64 = 1024;

pub struct Restarts {
    cgroups: Vec<Watched>,
    /// By their index among the events.
    specs: Vec<(EventSpec, Sampler)>,
    last_look: Instant,
    /// Since when they are counted, and how many there were.
    messages: (Instant, u32),
}

struct Watched {
    name: String,
    path: PathBuf,
    id: u64,
    state: State,
}

#[derive(PartialEq)]
enum State {
    Gone,
    Empty,
    /// With some of the processes at its top.
    Populated(Vec<u32>),
}

impl State {
    fn of(path: &Path) -> Self {
        let read = |name| {
            let mut text = String::new();
            File::open(path.join(name))?.take(BYTES_READ).read_to_string(&mut text).map(|_| text)
        };
        // The root has no such file.
        if read("cgroup.events").is_ok_and(|events| events.contains("populated 0")) {
            return Self::Empty;
        }
        read("cgroup.procs").map_or(Self::Gone, |pids| {
            Self::Populated(pids.lines().filter_map(|pid| pid.parse().ok()).collect())
        })
    }

    fn news(&self, before: &Self) -> Option<&'static str> {
        Some(match (before, self) {
            (Self::Populated(old), Self::Populated(new)) => {
                let is_other = !new.is_empty() && old.iter().all(|pid| !new.contains(pid));
                (is_other && !old.is_empty())
                    .then_some("has only new processes, as after a restart; they are recorded")?
            }
            _ if before == self => return None,
            (_, Self::Gone) => {
                "was removed; the recording goes on, and follows it if it comes back"
            }
            (Self::Gone, Self::Empty) => return None,
            (_, Self::Empty) => "has no process left; the recording goes on, for a restart",
            (_, Self::Populated(_)) => "has processes again, and they are recorded",
        })
    }
}

impl Restarts {
    pub fn new(cgroups: &[Cgroup], plan: &Plan) -> Self {
        let watch = |Cgroup { name, path, id, .. }: &Cgroup| Watched {
            name: name.clone(),
            path: path.clone(),
            id: *id,
            state: State::of(path),
        };
        let sampled = plan.sampled.iter().cloned().zip(plan.samplers().iter().copied());
        let switches = plan.switches.clone().map(|spec| (spec, Sampler::Kernel));
        Self {
            cgroups: cgroups.iter().map(watch).collect(),
            specs: sampled.chain(switches).collect(),
            last_look: Instant::now(),
            messages: (Instant::now(), 0),
        }
    }
}

impl Sources {
    pub fn look_at_cgroups(&mut self, send: impl Fn(Pass), notify: Notify) -> Result<(), Error> {
        let is_due = |restarts: &mut Restarts| restarts.last_look.elapsed() >= LOOK_INTERVAL;
        let Some(mut restarts) = self.restarts.take_if(is_due) else { return Ok(()) };
        restarts.last_look = Instant::now();
        if restarts.messages.0.elapsed() >= Duration::from_secs(60) {
            restarts.messages = (Instant::now(), 0);
        }
        for watched in &mut restarts.cgroups {
            let mut news = Vec::new();
            if watched.path.metadata().is_ok_and(|directory| directory.ino() != watched.id)
                && let Ok(new) = Cgroup::open(&watched.path, "/")
            {
                match self.follow(watched.id, &new, &mut restarts.specs) {
                    // It is gone again already.
                    Err(_) if !watched.path.metadata().is_ok_and(|it| it.ino() == new.id) => {
                        continue;
                    }
                    outcome => outcome?,
                }
                (watched.id, watched.state) = (new.id, State::of(&watched.path));
                news.push("was made anew, as at a restart, and the recording follows the new one");
                let mut pass = Pass::new(self.clock);
                let loss = Loss::CgroupReplaced(watched.name.clone());
                pass.events.push(Kind::Loss(loss.into()).at(pass.read_at.0));
                send(pass);
            }
            let state = State::of(&watched.path);
            news.extend(state.news(&watched.state));
            watched.state = state;
            for text in news {
                restarts.messages.1 += 1;
                if restarts.messages.1 <= MOST_MESSAGES_A_MINUTE {
                    notify(&format!("the cgroup {} {text}", watched.name));
                }
            }
        }
        self.restarts = Some(restarts);
        Ok(())
    }

    fn follow(
        &mut self,
        old: u64,
        new: &Cgroup,
        specs: &mut [(EventSpec, Sampler)],
    ) -> Result<(), Error> {
        let tracer = self.messages.as_ref().map(|messages| &messages.tracer);
        let requests = specs.iter_mut().enumerate().map(|(event, (spec, sampler))| Request {
            event,
            spec,
            program: program_of(*sampler, tracer),
        });
        self.sampled.move_to_cgroup(old, new, requests.collect(), &self.rings.samples)?;
        self.records.stored_ids = self.sampled.stored_ids().collect();
        if let Some(messages) = self.messages.as_ref().filter(|messages| messages.has_waits) {
            messages.tracer.replace_cgroup(old, new.id)?;
            // The programs look at each thread's cgroup once in an epoch.
            self.checkpoints.is_urgent = true;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::State::*;

    #[test]
    fn a_restart_is_news_and_a_worker_that_comes_or_goes_is_not() {
        assert!(Populated(vec![3, 4]).news(&Populated(vec![1, 2])).unwrap().contains("restart"));
        assert!(Empty.news(&Populated(vec![1])).unwrap().contains("no process left"));
        assert_eq!(Populated(vec![1, 4]).news(&Populated(vec![1, 2])), None);
        assert_eq!(Populated(vec![]).news(&Populated(vec![])), None);
        assert_eq!(Empty.news(&Empty), None);
    }
}
