//! One period of `top`, read and added up.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use dwell_analysis::brief::{Doings, Shape, overview};
use dwell_analysis::report::{EventKind, View, choose_views};
use dwell_analysis::{Options, Profile, Session};
use dwell_format::offcpu::TimeKind;
use dwell_record::Snapshot;
use hashbrown::HashMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustix::fs::{MemfdFlags, memfd_create};

use super::causes;
use crate::commands::one_view::WHOLE_STACKS;

const NAME: &str = "the last period";

pub struct Period {
    /// The time of day at its end.
    pub clock: String,
    pub nanoseconds: u64,
    pub is_last: bool,
    pub session: Session,
    pub whole: Profile,
    pub brief: Profile,
    pub view: View,
    pub threads: Vec<Doings>,
    /// In words, by thread id.
    pub causes: HashMap<i32, Vec<String>>,
    pub warnings: Vec<String>,
    /// The whole window that ends with it.
    snapshot: Snapshot,
}

impl Period {
    /// Reads the last `length` of `snapshot`, or all. `options` keep the binaries for the next time.
    pub(super) fn read(
        snapshot: Snapshot,
        length: Option<Duration>,
        options: &mut Options,
    ) -> anyhow::Result<Self> {
        let clock =
            TimeZone::system().to_datetime(Timestamp::now()).strftime("%H:%M:%S").to_string();
        let file = memfd_create("period", MemfdFlags::CLOEXEC).map(File::from);
        let file = file.context("cannot keep a period in memory")?;
        snapshot.write(length, NAME, file.try_clone()?)?;
        options.library.iter().for_each(|library| library.forget_changing());
        let mut session = Session::of_file(Path::new(NAME), Arc::new(file), options.clone())?;
        options.library = Some(session.shared_library());

        let whole = session.profile(WHOLE_STACKS)?;
        let events: Vec<_> = session.header().events.shown().iter().map(EventKind::from).collect();
        let view = choose_views(&events, &[], true)?.views.remove(0);
        let brief = Shape { is_brief: true, ..Shape::default() }.apply_by_thread(&whole);
        let (threads, span) = (overview(&whole, &brief, &view), snapshot.span(length));
        Ok(Self {
            clock,
            nanoseconds: span.end - span.start,
            is_last: false,
            causes: causes::of_threads(&session, &threads)?,
            warnings: session.warnings(),
            session,
            whole,
            brief,
            view,
            threads,
            snapshot,
        })
    }

    /// The ways of spending time that were measured.
    pub fn kinds(&self) -> &'static [TimeKind] {
        let all = &[TimeKind::Running, TimeKind::Blocked, TimeKind::Preempted];
        if self.view.events.len() > 1 { all } else { &all[..1] }
    }

    /// Writes the window as a recording, and says how that went.
    pub fn save(&self, output: &Path) -> String {
        let span = self.snapshot.span(None);
        let length = crate::commands::wording::time(span.end - span.start);
        match self.snapshot.save(output) {
            Ok(path) => format!("saved the last {length} as {}", path.display()),
            Err(error) => format!("{:#}", anyhow::Error::from(error)),
        }
    }
}
