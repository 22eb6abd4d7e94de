//! Obeys the commands of `--control`, on a thread of its own.

use std::io::Write;
use std::sync::{Arc, Mutex};

use dwell_format::offcpu::{BLOCKED_NAME, PREEMPTED_NAME};
use dwell_kernel::control::{self, Channel, Command};
use dwell_kernel::event::EventSpec;
use dwell_record::Remote;
use rustix::event::{PollFd, PollFlags, poll};

pub struct Controller {
    pub remote: Remote,
    pub events: Vec<EventSpec>,
    pub has_waits: bool,
    /// Whether `snapshot` finishes one.
    pub has_many_files: bool,
    pub is_quiet: bool,
}

/// Dropping it waits for the acknowledgement of a command that is being obeyed, such as `stop`.
pub struct Listening(Arc<Mutex<()>>);

impl Drop for Listening {
    fn drop(&mut self) {
        drop(self.0.lock());
    }
}

impl Controller {
    pub fn listen(self, mut channel: Channel) -> Listening {
        let busy = Arc::<Mutex<()>>::default();
        let listening = Listening(busy.clone());
        std::thread::spawn(move || {
            self.remote.ping();
            while let Some(commands) = channel.wake() {
                // After a signal there is merely nothing to receive.
                let _ = poll(&mut [PollFd::new(&commands, PollFlags::IN)], None);
                for command in channel.receive() {
                    let _busy = busy.lock();
                    match command {
                        Ok(command) => self.obey(command, &channel),
                        Err(unknown) => crate::notice(unknown),
                    }
                }
            }
        });
        listening
    }

    fn obey(&self, command: Command, channel: &Channel) {
        let mut outcome = None;
        match command {
            Command::Enable(event) => outcome = self.switch(true, event),
            Command::Disable(event) => outcome = self.switch(false, event),
            Command::Snapshot if self.has_many_files => self.remote.finish_file(),
            Command::Snapshot => crate::notice("`snapshot` needs --overwrite or --switch-output"),
            Command::Stop => self.remote.stop(),
            Command::Ping => self.remote.ping(),
            Command::Evlist(listing) => {
                let mut lines = control::list(&Vec::from_iter(&self.events), listing);
                let waits = [BLOCKED_NAME, PREEMPTED_NAME].into_iter().filter(|_| self.has_waits);
                lines.extend(waits.map(String::from));
                let _ = writeln!(std::io::stderr(), "{}", lines.join("\n"));
            }
        }
        channel.acknowledge();
        // Only now, since the program's wait for the acknowledgement is recorded too.
        outcome.filter(|_| !self.is_quiet).inspect(|text| crate::notice(text));
    }

    fn switch(&self, enables: bool, event: Option<String>) -> Option<String> {
        let verb = if enables { "enabled" } else { "disabled" };
        match (self.remote.enable(enables, event.clone())?, event) {
            (_, None) => Some(format!("events {verb}")),
            (true, Some(event)) => Some(format!("event {event} {verb}")),
            (false, Some(event)) => {
                crate::notice(format!(
                    "there is no event '{event}' to switch: `evlist` names them"
                ));
                None
            }
        }
    }
}
