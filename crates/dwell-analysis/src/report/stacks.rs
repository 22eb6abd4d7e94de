//! A profile's stacks with their inlined calls spelled out.

use std::borrow::Cow;
use std::sync::OnceLock;

use hashbrown::HashMap;

use super::function_label;
use crate::{Frame, FrameId, Inlined, Profile, SourceLine, StackId};

/// One function at one address: a frame, or a call inlined there.
#[derive(Clone, Copy, Debug)]
pub struct Site<'a> {
    pub frame: &'a Frame,
    pub inlined: Option<&'a Inlined>,
    pub line: Option<&'a SourceLine>,
}

/// What tells functions apart. An inlined one has no address of its own, and an unknown one no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function<'a> {
    pub(super) name: Option<&'a str>,
    pub(super) start: Option<u64>,
    dso: &'a str,
    pub(super) is_kernel: bool,
}

impl<'a> Site<'a> {
    /// The function's name, if it is known.
    pub fn name(&self) -> Option<&'a str> {
        self.function().name
    }

    pub(super) fn function(&self) -> Function<'a> {
        let (name, start) = match (self.inlined, &self.frame.symbol) {
            (Some(inlined), _) => (Some(&*inlined.name), None),
            (None, Some(symbol)) => (Some(&*symbol.name), Some(symbol.start)),
            (None, None) => (None, Some(self.frame.offset)),
        };
        Function { name, start, dso: &self.frame.dso.short_name, is_kernel: self.frame.is_kernel }
    }

    pub fn label(&self) -> Cow<'a, str> {
        match self.inlined {
            Some(inlined) => Cow::Owned(format!("{} (inlined)", inlined.name)),
            None => function_label(self.frame),
        }
    }

    /// How far into its symbol the address lies.
    pub(super) fn symbol_offset(&self) -> Option<u64> {
        self.frame.symbol.as_ref().map(|symbol| self.frame.offset.wrapping_sub(symbol.start))
    }
}

/// What makes two sites one node of a call tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeKey {
    #[default]
    Function,
    Line,
    Address,
}

/// The sites that a call tree does not tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(super) u32);

/// Built once for a profile, and shared by its tables.
pub struct Stacks<'a> {
    pub(super) profile: &'a Profile,
    pub(super) sites: Vec<Site<'a>>,
    /// For each frame, the site that a sample there credits.
    sampled: Vec<u32>,
    /// The sites of all stacks, each stack innermost first.
    pub(super) chain: Cow<'a, [u32]>,
    chain_ends: Cow<'a, [usize]>,
    key: NodeKey,
    /// Only call trees need them.
    nodes: OnceLock<Vec<NodeId>>,
}

impl<'a> Stacks<'a> {
    pub fn new(profile: &'a Profile, key: NodeKey) -> Self {
        let mut sites = Vec::with_capacity(profile.frames.len());
        let mut spans = Vec::with_capacity(profile.frames.len());
        let mut sampled = Vec::with_capacity(profile.frames.len());
        for frame in &profile.frames {
            let first = sites.len() as u32;
            sites.extend(frame.inlined.iter().map(|inlined| Site {
                frame,
                inlined: Some(inlined),
                line: inlined.line.as_ref(),
            }));
            sites.push(Site { frame, inlined: None, line: frame.line.as_ref() });
            spans.push(first..sites.len() as u32);
            // As in perf, Self goes to the real function, at the line that was running.
            if let Some(innermost) = frame.inlined.first() {
                sites.push(Site { frame, inlined: None, line: innermost.line.as_ref() });
            }
            sampled.push(sites.len() as u32 - 1);
        }

        // Where nothing is inlined, each frame is the site of its own number.
        let mut chain = Cow::Borrowed(zerocopy::transmute_ref!(&profile.stacks.frames[..]));
        let mut chain_ends = Cow::Borrowed(&profile.stacks.ends[..]);
        if sites.len() > profile.frames.len() {
            let (mut spelled, mut ends) =
                (Vec::with_capacity(profile.stacks.frames.len()), Vec::new());
            for stack in 0..profile.stack_count() {
                for frame in profile.stack(StackId(stack as u32)) {
                    spelled.extend(spans[frame.0 as usize].clone());
                }
                ends.push(spelled.len());
            }
            (chain, chain_ends) = (spelled.into(), ends.into());
        }

        Self { profile, sites, sampled, chain, chain_ends, key, nodes: OnceLock::new() }
    }

    /// For each site. A node goes by the number of its first site.
    #[inline]
    pub(super) fn nodes(&self) -> &[NodeId] {
        self.nodes.get_or_init(|| {
            let mut known = HashMap::new();
            let nodes = (0..).zip(&self.sites).map(|(number, site)| {
                let (line, address) = match self.key {
                    NodeKey::Function => (None, None),
                    NodeKey::Line => (site.line, None),
                    NodeKey::Address => (None, Some(site.frame.offset)),
                };
                *known.entry((site.function(), line, address)).or_insert(NodeId(number))
            });
            nodes.collect()
        })
    }

    pub fn profile(&self) -> &'a Profile {
        self.profile
    }

    /// One of a node's sites.
    pub fn site(&self, node: NodeId) -> &Site<'a> {
        &self.sites[node.0 as usize]
    }

    pub fn label(&self, node: NodeId) -> Cow<'a, str> {
        let site = self.site(node);
        match (self.key, site.line, site.symbol_offset()) {
            (NodeKey::Line, Some(line), _) => {
                format!("{} {}:{}", site.label(), base_name(&line.file), line.line).into()
            }
            (NodeKey::Address, _, Some(offset)) => format!("{} +{offset:#x}", site.label()).into(),
            _ => site.label(),
        }
    }

    pub(super) fn sampled_site(&self, frame: FrameId) -> u32 {
        self.sampled[frame.0 as usize]
    }

    /// Where a stack lies in `chain`.
    #[inline]
    pub(super) fn span(&self, stack: StackId) -> std::ops::Range<usize> {
        let index = stack.0 as usize;
        index.checked_sub(1).map_or(0, |before| self.chain_ends[before])..self.chain_ends[index]
    }
}

pub(super) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
