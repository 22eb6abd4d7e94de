//! The recorder behind `top`, and the periods that come of it.

use std::process::ExitCode;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use dwell_kernel::target::{Lifetime, StopSignals, Target, Workload, exit_code};
use dwell_record::{Destination, Options, Recorder, Remote, RingOptions, Snapshot};

use super::Period;

const MOST_NOTICES: usize = 20;

pub struct Watch {
    pub options: Options,
    pub target: Target,
    pub workload: Option<Workload>,
    pub delay: Duration,
    pub window: Duration,
    pub reading: dwell_analysis::Options,
    /// Why waits cannot be timed.
    pub lack: Option<String>,
}

/// What the recorder's thread tells.
enum News {
    Ready,
    Ended(Option<Snapshot>),
}

pub struct Feed<'a> {
    pub remote: Remote,
    pub lack: Option<String>,
    news: Receiver<News>,
    notices: &'a Mutex<Vec<String>>,
    reading: dwell_analysis::Options,
    delay: Duration,
    due: Instant,
    /// On the samples' clock.
    read_until: Option<u64>,
    has_ended: bool,
}

impl Watch {
    /// Records while `show` runs. The status is that of a command which ended by itself.
    pub fn run(
        self,
        show: impl FnOnce(&mut Feed) -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        let Self { options, target, workload, delay, window, reading, lack } = self;
        let (signals, notices) = (StopSignals::install()?, Mutex::new(Vec::new()));
        let ((remote, requests), (tell, news)) = (Remote::new()?, channel());
        let notify = |text: &str| {
            let notices = &mut *notices.lock().unwrap_or_else(PoisonError::into_inner);
            notices.retain(|earlier| earlier != text);
            notices.drain(..notices.len().saturating_sub(MOST_NOTICES));
            notices.push(text.to_owned());
        };
        let record = || {
            // Dropped on every way out, which the feed notices.
            let tell = tell;
            let ring = RingOptions { window: window.max(2 * delay), ..RingOptions::default() };
            let (ring, command) = (Destination::Ring(ring), workload.as_ref().map(Workload::pid));
            let recorder = Recorder::prepare(&options, &target, command, ring, requests, &notify)?;
            let mut lifetime = Lifetime::new(&target, workload, &signals);
            let _ = tell.send(News::Ready);
            let ending = recorder.run(&mut lifetime, &notify)?;
            ending.warnings.iter().for_each(|warning| notify(warning));
            let _ = tell.send(News::Ended(ending.last));
            let has_exited =
                signals.received().is_none() && lifetime.wait(Some(Duration::ZERO)).is_some();
            anyhow::Ok(lifetime.finish()?.filter(|_| has_exited))
        };
        std::thread::scope(|scope| {
            let recorder = scope.spawn(record);
            let is_ready = news.recv().is_ok();
            let mut feed = Feed {
                remote,
                lack,
                news,
                notices: &notices,
                reading: dwell_analysis::Options {
                    jobs: reading.jobs.max(1),
                    skips_teardown: false,
                    progress: None,
                    symbols: dwell_symbols::Options { progress: None, ..reading.symbols },
                    ..reading
                },
                delay,
                due: Instant::now() + delay,
                read_until: None,
                has_ended: false,
            };
            let shown = if is_ready { show(&mut feed) } else { Ok(ExitCode::FAILURE) };
            drop(feed);
            let status = recorder.join().unwrap_or_else(|it| std::panic::resume_unwind(it))?;
            shown.map(|own| status.map_or(own, |status| exit_code(status).into()))
        })
    }
}

impl Feed<'_> {
    /// Waits for the end of the period. `None` after the last, which ends with the recording.
    pub fn next_period(&mut self) -> anyhow::Result<Option<Period>> {
        let Some(snapshot) = self.next_snapshot() else { return Ok(None) };
        let end = snapshot.span(None).end;
        let length = self.read_until.replace(end).map(|start| end.saturating_sub(start));
        let mut period =
            Period::read(snapshot, length.map(Duration::from_nanos), &mut self.reading)?;
        let notices = self.notices.lock().unwrap_or_else(PoisonError::into_inner);
        period.warnings.splice(..0, self.lack.iter().chain(&*notices).cloned());
        period.is_last = self.has_ended;
        Ok(Some(period))
    }

    fn next_snapshot(&mut self) -> Option<Snapshot> {
        if self.has_ended {
            return None;
        }
        let mut news = self.news.recv_timeout(self.due.saturating_duration_since(Instant::now()));
        if matches!(news, Err(RecvTimeoutError::Timeout)) {
            // After a period that took long to read, the next is not cut short to catch up.
            self.due = (self.due + self.delay).max(Instant::now() + self.delay / 2);
            if let Some(snapshot) = self.remote.snapshot() {
                return Some(snapshot);
            }
            news = self.news.recv().map_err(RecvTimeoutError::from);
        }
        self.has_ended = true;
        if let Ok(News::Ended(last)) = news { last } else { None }
    }
}

impl Drop for Feed<'_> {
    fn drop(&mut self) {
        self.remote.stop();
    }
}
