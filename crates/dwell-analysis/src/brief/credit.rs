//! Which function answers for a sample: the one that somebody would go and change.

use std::cell::OnceCell;

use dwell_format::offcpu::TimeKind;

use super::roles::{Call, Company, Role, is_label, is_script};
use crate::{FrameId, Profile, Row};

pub(crate) struct Credit<'a> {
    profile: &'a Profile,
    /// For each frame, innermost first.
    roles: Vec<OnceCell<Box<[Role]>>>,
    has_scripts: bool,
}

impl<'a> Credit<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let roles = vec![OnceCell::new(); profile.frames.len()];
        Self { profile, roles, has_scripts: profile.frames.iter().any(is_script) }
    }

    fn roles(&self, id: FrameId) -> impl Iterator<Item = Role> {
        let find = || Call::all_at(self.profile.frame(id)).map(|call| call.role).collect();
        self.roles[id.0 as usize].get_or_init(find).iter().copied()
    }

    /// A frame, and how many of its inlined functions lie within the one meant. Every wait ends in
    /// the same few functions of the system, so it goes to the program's that waited. What an
    /// interpreter did goes to the function that it was running. The rest stays where it was.
    pub fn of(&self, row: &Row) -> (FrameId, usize) {
        let is_wait = self.profile.events[row.event].time.is_some_and(TimeKind::is_wait);
        if !is_wait && self.innermost_script(row).is_none() {
            return (row.leaf, 0);
        }
        let stack = self.profile.stack(row.stack);
        let mut company = Company::of(stack.iter().flat_map(|&id| self.roles(id)));
        company.has_own_script &= is_wait;
        let own = |&id: &FrameId| {
            let level = self.roles(id).position(|role| !company.settle(role).is_system())?;
            (!is_label(self.profile.frame(id))).then_some((id, level))
        };
        stack.iter().find_map(own).unwrap_or((row.leaf, 0))
    }

    /// The function in Python or Java that was running, if any was.
    pub fn innermost_script(&self, row: &Row) -> Option<FrameId> {
        let stack = Some(self.profile.stack(row.stack)).filter(|_| self.has_scripts)?;
        let is_function = |frame| is_script(frame) && !is_label(frame);
        stack.iter().copied().find(|&id| is_function(self.profile.frame(id)))
    }
}
