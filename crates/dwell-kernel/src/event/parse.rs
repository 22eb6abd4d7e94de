//! From perf's event syntax to the events that it names on this machine.

use dwell_format::Attr;
use dwell_format::attr::{kind, software};
use perf_event_open_sys::bindings::{HW_BREAKPOINT_R, HW_BREAKPOINT_W, HW_BREAKPOINT_X};

use super::syntax::{self, EventText, Item, Term};
use super::{EventSpec, Grouping, Pmu, Sysfs, Tracepoint, modifiers, names, suggest, terms};

const SEE_LIST: &str = " (`dwell list` shows the events here)";

#[derive(Debug, thiserror::Error)]
#[error("bad event '{text}': {problem}")]
pub struct ParseError {
    text: String,
    problem: String,
}

/// The events of a list such as `cycles:u,{cs,faults},sched:*`. A pattern, a hybrid CPU or a PMU
/// with several instances turns one name into several events.
pub fn parse(text: &str, sysfs: &Sysfs) -> Result<Vec<EventSpec>, ParseError> {
    let items = syntax::items(text).map_err(|problem| ParseError::new(text, problem))?;
    let mut specs = Vec::new();
    for item in items {
        match item {
            Item::Event(event) => {
                for resolved in resolve(&event, sysfs)? {
                    specs.push(resolved.finish(Grouping::Alone, "")?);
                }
            }
            Item::Group { name, members, modifiers } => {
                let mut resolved = Vec::new();
                for member in &members {
                    resolved.extend(resolve(member, sysfs)?);
                }
                for group in split_by_pmu(resolved) {
                    let mut grouping = Grouping::Leader { name: name.map(str::to_owned) };
                    for member in group {
                        specs.push(member.finish(grouping, modifiers)?);
                        grouping = Grouping::Member;
                    }
                }
            }
        }
    }
    Ok(specs)
}

/// Applies `--filter` to the events of the `-e` before it. A second filter narrows the first.
pub fn set_filter(specs: &mut [EventSpec], filter: &str) -> Result<(), ParseError> {
    let mut tracepoints = specs.iter_mut().filter(|spec| spec.tracepoint.is_some()).peekable();
    if tracepoints.peek().is_none() {
        let name = specs.last().map_or("", |spec| &spec.name);
        return Err(ParseError::new(name, "--filter must follow an -e with a tracepoint".into()));
    }
    for spec in tracepoints {
        spec.filter = Some(match &spec.filter {
            Some(earlier) => format!("({earlier}) && ({filter})"),
            None => filter.to_owned(),
        });
    }
    Ok(())
}

impl ParseError {
    fn new(text: &str, problem: String) -> Self {
        Self { text: text.to_owned(), problem }
    }
}

/// An event that waits for its modifiers, which depend on its group.
#[derive(Clone)]
struct Resolved<'a> {
    spec: EventSpec,
    text: &'a str,
    modifiers: &'a str,
    /// Set for a PMU that only some CPUs have.
    pmu: Option<u32>,
}

impl Resolved<'_> {
    fn finish(self, grouping: Grouping, of_group: &str) -> Result<EventSpec, ParseError> {
        let mut spec = EventSpec { grouping, ..self.spec };
        modifiers::apply(&mut spec, self.modifiers, of_group)
            .map_err(|problem| ParseError::new(self.text, problem))?;
        if spec.attr.is_software(software::CPU_CLOCK) || spec.attr.is_software(software::TASK_CLOCK)
        {
            (spec.unit, spec.scale) = ("msec".into(), 1e-6);
        }
        Ok(spec)
    }
}

/// The kernel keeps a group on one hardware PMU, so a group that spans several becomes one for
/// each. Events of no such PMU join the first.
fn split_by_pmu(members: Vec<Resolved>) -> Vec<Vec<Resolved>> {
    let mut pmus = Vec::new();
    let mut groups = vec![Vec::new()];
    for member in members {
        let index = member.pmu.map_or(0, |pmu| {
            pmus.iter().position(|&known| known == pmu).unwrap_or_else(|| {
                pmus.push(pmu);
                pmus.len() - 1
            })
        });
        groups.resize_with(groups.len().max(index + 1), Vec::new);
        groups[index].push(member);
    }
    groups
}

fn resolve<'a>(event: &EventText<'a>, sysfs: &Sysfs) -> Result<Vec<Resolved<'a>>, ParseError> {
    let resolve = || {
        let terms = syntax::terms(event.terms.unwrap_or_default())?;
        Resolver { event, terms: &terms, sysfs }.resolve()
    };
    resolve().map_err(|problem| ParseError::new(event.text, problem))
}

struct Resolver<'a, 'b> {
    event: &'b EventText<'a>,
    terms: &'b [Term<'a>],
    sysfs: &'b Sysfs,
}

impl<'a> Resolver<'a, '_> {
    fn resolve(&self) -> Result<Vec<Resolved<'a>>, String> {
        let (name, rest) = self.event.head.split_once(':').unwrap_or((self.event.head, ""));
        if name == "mem" {
            let (attr, modifiers) = breakpoint(rest)?;
            return Ok(vec![self.plain(EventSpec::new(self.event.text, attr), modifiers)?]);
        }
        if let Some(&(_, tool)) = names::TOOLS.iter().find(|(known, _)| *known == name) {
            return Ok(vec![self.plain(EventSpec::of_tool(self.event.text, tool), rest)?]);
        }
        let raw = terms::raw_config(name).map(|config| (kind::RAW, config));
        if let Some((kind, config)) = names::look_up(name).or(raw) {
            if kind != kind::SOFTWARE && self.is_hybrid() {
                return self.named_on(self.core_pmus(), name, rest);
            }
            let spec = EventSpec::new(self.event.text, Attr { kind, config, ..Attr::default() });
            let resolved = self.plain(spec, rest);
            // `branch:*` and `node:x` could be tracepoints.
            if rest.is_empty() || modifiers::are_modifiers(rest) {
                return Ok(vec![resolved?]);
            }
            return self.tracepoints(name, rest).or_else(|_| Ok(vec![resolved?]));
        }
        if self.event.terms.is_some() && rest.is_empty() {
            let pmus = self.pmus_called(name);
            if !pmus.is_empty() {
                return self.on_each(&pmus, self.terms, self.event.modifiers);
            }
        }
        let offers = |pmu: &&Pmu| pmu.event_names().iter().any(|e| e.eq_ignore_ascii_case(name));
        if rest.is_empty() || modifiers::are_modifiers(rest) {
            let pmus: Vec<_> = self.sysfs.pmus().iter().filter(offers).collect();
            if !pmus.is_empty() {
                return self.named_on(pmus, name, rest);
            }
        }
        if rest.is_empty() {
            return Err(self.unknown(name));
        }
        self.tracepoints(name, rest).map_err(|problem| {
            if modifiers::are_modifiers(rest) { self.unknown(name) } else { problem }
        })
    }

    /// Finishes an event that belongs to no PMU in sysfs.
    fn plain(&self, mut spec: EventSpec, modifiers: &'a str) -> Result<Resolved<'a>, String> {
        terms::apply_common(&mut spec, self.terms)?;
        Ok(Resolved { spec, text: self.event.text, modifiers: self.either(modifiers)?, pmu: None })
    }

    /// The modifiers of the head, or those after the terms.
    fn either(&self, of_head: &'a str) -> Result<&'a str, String> {
        match (of_head, self.event.modifiers) {
            (modifiers, "") | ("", modifiers) => Ok(modifiers),
            _ => Err("modifiers go after the terms, in one place".into()),
        }
    }

    fn core_pmus(&self) -> Vec<&Pmu> {
        let mut pmus: Vec<_> = self.sysfs.pmus().iter().filter(|pmu| pmu.is_core).collect();
        pmus.sort_by_key(|pmu| pmu.cpus.as_ref().and_then(|cpus| cpus.first().copied()));
        pmus
    }

    fn is_hybrid(&self) -> bool {
        self.core_pmus().len() > 1
    }

    /// `imc` also means `uncore_imc_0` and `uncore_imc_1`, and `cpu` every PMU of the cores.
    fn pmus_called(&self, name: &str) -> Vec<&Pmu> {
        let all = self.sysfs.pmus();
        if let Some(pmu) = all.iter().find(|pmu| pmu.name == name) {
            return vec![pmu];
        }
        if name == "cpu" {
            return self.core_pmus();
        }
        let matches = syntax::glob(name);
        let is_called = |full: &str| {
            let numbered = full.rsplit_once('_').filter(|(_, n)| n.parse::<u32>().is_ok());
            matches(full) || numbered.is_some_and(|(family, _)| matches(family))
        };
        let short = |pmu: &Pmu| pmu.name.strip_prefix("uncore_").is_some_and(is_called);
        all.iter().filter(|pmu| is_called(&pmu.name) || short(pmu)).collect()
    }

    /// The event `name`, typed without a PMU, on each of `pmus`.
    fn named_on(
        &self,
        pmus: Vec<&Pmu>,
        name: &'a str,
        modifiers: &'a str,
    ) -> Result<Vec<Resolved<'a>>, String> {
        let terms = [&[Term { key: name, value: None }], self.terms].concat();
        self.on_each(&pmus, &terms, self.either(modifiers)?)
    }

    fn on_each(
        &self,
        pmus: &[&Pmu],
        terms: &[Term],
        modifiers: &'a str,
    ) -> Result<Vec<Resolved<'a>>, String> {
        let spelled: Vec<_> = terms
            .iter()
            .map(|term| term.value.map_or(term.key.to_owned(), |v| format!("{}={v}", term.key)))
            .collect();
        let on_one = |pmu: &&Pmu| {
            let name = match pmus {
                [_] => self.event.text.to_owned(),
                _ => format!("{}/{}/{modifiers}", pmu.name, spelled.join(",")),
            };
            let mut spec = terms::on_pmu(&name, pmu, terms, self.is_hybrid())?;
            if spec.uncore && pmus.len() > 1 {
                let was_named = spec.name != name;
                spec.family = Some(if was_named { &spec.name } else { self.event.text }.to_owned());
            }
            let pmu = pmu.cpus.is_some().then_some(pmu.kind);
            Ok(Resolved { spec, text: self.event.text, modifiers, pmu })
        };
        pmus.iter().map(on_one).collect()
    }

    fn tracepoints(&self, system: &str, rest: &'a str) -> Result<Vec<Resolved<'a>>, String> {
        let (name, modifiers) = rest.split_once(':').unwrap_or((rest, ""));
        let is_pattern = syntax::is_glob(system) || syntax::is_glob(name);
        let found = if is_pattern {
            let mut all =
                self.sysfs.tracepoints(syntax::glob(system)).map_err(|e| e.to_string())?;
            let matches = syntax::glob(name);
            all.retain(|tracepoint| matches(&tracepoint.name));
            all
        } else {
            vec![Tracepoint { system: system.to_owned(), name: name.to_owned() }]
        };
        if found.is_empty() {
            return Err(format!("no tracepoint matches{SEE_LIST}"));
        }
        let resolve = |tracepoint: Tracepoint| {
            let full_name = format!("{}:{}", tracepoint.system, tracepoint.name);
            let id = match self.sysfs.tracepoint_file(&tracepoint, "id") {
                Ok(id) => id.trim().parse().map_err(|_| format!("{full_name} has a bad id"))?,
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                    return Err(self.unknown(&full_name));
                }
                Err(error) => return Err(error.to_string()),
            };
            let name = match self.either(modifiers)? {
                "" => full_name,
                modifiers => format!("{full_name}:{modifiers}"),
            };
            let attr = Attr { kind: kind::TRACEPOINT, config: id, ..Attr::default() };
            let spec = EventSpec { tracepoint: Some(tracepoint), ..EventSpec::new(name, attr) };
            self.plain(spec, modifiers)
        };
        found.into_iter().map(resolve).collect()
    }

    fn unknown(&self, name: &str) -> String {
        let hint = suggest::suggestion(name, self.sysfs);
        if self.event.terms.is_none() || !hint.is_empty() {
            return format!("no such event{hint}{SEE_LIST}");
        }
        let pmus = self.sysfs.pmus().iter().map(|pmu| pmu.name.clone());
        format!("no such event or PMU{}{SEE_LIST}", suggest::hint(name, pmus))
    }
}

/// `ADDRESS[/LENGTH][:ACCESS][:MODIFIERS]`.
fn breakpoint(text: &str) -> Result<(Attr, &str), String> {
    let (place, rest) = text.split_once(':').unwrap_or((text, ""));
    let (access, modifiers) = match rest.split_once(':') {
        Some(both) => both,
        None if modifiers::are_modifiers(rest) => ("", rest),
        None => (rest, ""),
    };
    let mut bp_type = 0;
    for letter in access.chars() {
        bp_type |= match letter {
            'r' => HW_BREAKPOINT_R,
            'w' => HW_BREAKPOINT_W,
            'x' => HW_BREAKPOINT_X,
            _ => return Err("a breakpoint's access is r, w, rw or x".into()),
        };
    }
    if bp_type > HW_BREAKPOINT_X {
        return Err("a breakpoint cannot watch both execution and data".into());
    }
    let executes = bp_type == HW_BREAKPOINT_X;
    let usual_length = if executes && cfg!(target_arch = "x86_64") { "8" } else { "4" };
    let (address, length) = place.split_once('/').unwrap_or((place, usual_length));
    let attr = Attr {
        kind: kind::BREAKPOINT,
        bp_type: if bp_type == 0 { HW_BREAKPOINT_R | HW_BREAKPOINT_W } else { bp_type },
        config1: syntax::number(address).ok_or("expected mem:ADDRESS[/LENGTH][:ACCESS]")?,
        config2: syntax::number(length)
            .filter(|length| (1..=8).contains(length))
            .ok_or("a breakpoint's length is 1 to 8 bytes")?,
        ..Attr::default()
    };
    Ok((attr, modifiers))
}

#[cfg(test)]
mod tests;
