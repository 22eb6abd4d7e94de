//! What the browser's keys reach beyond the table at hand.

use anyhow::Context;
use dwell_analysis::annotate::{Function, Sources};
use dwell_analysis::report::{Site, View};
use dwell_analysis::{Profile, Session};

use super::super::plan::Report;
use super::causes::Causes;
use super::code::Viewer;
use crate::commands::annotate::{Annotator, Style};

pub struct Aids<'a> {
    pub(super) causes: Causes<'a>,
    /// Gives the brief form of the report, or the full one.
    pub(super) form: &'a dyn Fn(bool) -> &'a Report<'a>,
    session: &'a Session,
    /// With every frame, whatever the report leaves out.
    profile: &'a Profile,
}

impl<'a> Aids<'a> {
    pub(in super::super) fn new(
        session: &'a Session,
        profile: &'a Profile,
        form: &'a dyn Fn(bool) -> &'a Report<'a>,
    ) -> Self {
        Self { causes: Causes::new(session), form, session, profile }
    }

    pub(super) fn annotate(&self, site: Option<&Site>, view: &View) -> anyhow::Result<Viewer<'a>> {
        let function = site.and_then(|site| Function::behind(site.frame, self.profile));
        let function =
            function.context("This line is no single function with a name: move to one")?;
        let annotator = Annotator {
            profile: self.profile,
            view: view.clone(),
            sources: Sources::of(self.session),
            style: Style::default(),
        };
        Viewer::new(annotator, function)
    }
}
