//! The terms between an event's slashes.

use dwell_format::Attr;
use dwell_format::attr::kind;

use super::syntax::{self, Term};
use super::{EventSpec, Pmu, names, suggest};

const COMMON: &[&str] = &[
    "name",
    "config",
    "config1",
    "config2",
    "config3",
    "period",
    "freq",
    "call-graph",
    "stack-size",
    "max-stack",
    "inherit",
    "no-inherit",
    "time",
];

/// Applies the terms of an event that names no PMU.
pub fn apply_common(spec: &mut EventSpec, terms: &[Term]) -> Result<(), String> {
    for &term in terms {
        if !apply_if_common(spec, term)? {
            return Err(unknown(term.key, COMMON.iter().map(|&key| key.to_owned())));
        }
    }
    Ok(())
}

/// The event that `terms` describe on `pmu`. On a hybrid CPU a generic event must say which PMU
/// it means.
pub fn on_pmu(name: &str, pmu: &Pmu, terms: &[Term], hybrid: bool) -> Result<EventSpec, String> {
    let mut spec = EventSpec::new(name, Attr { kind: pmu.kind, ..Attr::default() });
    spec.cpus = pmu.cpus.clone();
    spec.is_of_cores = pmu.is_core;
    spec.uncore = pmu.cpus.is_some() && !pmu.is_core;

    // A named event goes first, wherever it stands, so that the other terms refine it.
    let mut refinements = Vec::new();
    let mut named = None;
    for &term in terms {
        let word = match term.value {
            None if !COMMON.contains(&term.key) && pmu.term_format(term.key).is_none() => term.key,
            Some(value) if term.key == "event" && syntax::number(value).is_none() => value,
            _ => {
                refinements.push(term);
                continue;
            }
        };
        if let Some(earlier) = named.replace(word) {
            return Err(format!("'{earlier}' and '{word}' cannot both name the event"));
        }
    }
    if let Some(word) = named {
        apply_named(&mut spec, pmu, word, &refinements, hybrid)?;
    }
    for term in refinements {
        apply_one(&mut spec, pmu, term)?;
    }
    Ok(spec)
}

/// The config of a raw event such as `r1a8`.
pub fn raw_config(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    let digits = digits.strip_prefix("0x").unwrap_or(digits);
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

fn apply_named(
    spec: &mut EventSpec,
    pmu: &Pmu,
    word: &str,
    given: &[Term],
    hybrid: bool,
) -> Result<(), String> {
    let generic = names::look_up(word).filter(|&(kind, _)| match kind {
        kind::SOFTWARE => pmu.kind == kind::SOFTWARE,
        _ => pmu.is_core,
    });
    let refines_bits = given.iter().any(|term| !COMMON.contains(&term.key));
    let listed = pmu.event_names().into_iter().find(|name| name.eq_ignore_ascii_case(word));
    match (generic, listed) {
        // A generic event has no bits of the PMU's for a term to change.
        (Some(_), None) if refines_bits => {
            return Err(format!("'{word}' is generic, and takes none of {}'s terms", pmu.name));
        }
        (Some((kind, config)), _) if !refines_bits => {
            let pmu_bits = if hybrid && pmu.is_core { u64::from(pmu.kind) << 32 } else { 0 };
            (spec.attr.kind, spec.attr.config) = (kind, config | pmu_bits);
            if pmu_bits != 0 {
                spec.own_code = names::on_arm(kind, config).find_map(|event| own_code(pmu, event));
            }
        }
        (_, Some(event)) => apply_listed(spec, pmu, &event, given)?,
        (_, None) => {
            let known = pmu.event_names().into_iter().chain(pmu.term_names());
            spec.attr.config = raw_config(word).ok_or_else(|| {
                format!("{} has no event or term '{word}'{}", pmu.name, suggest::hint(word, known))
            })?;
        }
    }
    Ok(())
}

fn own_code(pmu: &Pmu, event: &str) -> Option<(u32, u64)> {
    let mut spec = EventSpec::default();
    pmu.event_file(event)?;
    apply_listed(&mut spec, pmu, event, &[]).ok()?;
    Some((pmu.kind, spec.attr.config))
}

fn apply_listed(
    spec: &mut EventSpec,
    pmu: &Pmu,
    event: &str,
    given: &[Term],
) -> Result<(), String> {
    let definition = pmu.event_file(event).unwrap_or_default();
    for term in syntax::terms(&definition)? {
        if term.value != Some("?") {
            apply_one(spec, pmu, term)?;
        } else if !given.iter().any(|other| other.key == term.key) {
            return Err(format!("'{event}' needs a value for '{}'", term.key));
        }
    }
    let property = |suffix| pmu.event_file(&format!("{event}.{suffix}"));
    spec.unit = property("unit").unwrap_or_default();
    spec.scale = property("scale").and_then(|scale| scale.parse().ok()).unwrap_or(1.0);
    spec.snapshot = property("snapshot").is_some_and(|value| value != "0");
    spec.per_package = property("per-pkg").is_some_and(|value| value != "0");
    Ok(())
}

fn apply_one(spec: &mut EventSpec, pmu: &Pmu, term: Term) -> Result<(), String> {
    if apply_if_common(spec, term)? {
        return Ok(());
    }
    let Some(format) = pmu.term_format(term.key) else {
        let common = COMMON.iter().map(|&key| key.to_owned());
        return Err(unknown(term.key, pmu.term_names().into_iter().chain(common)));
    };
    let bad_format = || format!("sysfs gives '{}' the unknown format '{format}'", term.key);
    let (word, ranges) = format.split_once(':').ok_or_else(bad_format)?;
    let word = config_word(&mut spec.attr, word).ok_or_else(bad_format)?;
    let bits = crate::system::parse_cpu_list(ranges).map_err(|_| bad_format())?;
    if bits.iter().any(|&bit| bit >= u64::BITS) {
        return Err(bad_format());
    }
    let value: u64 = numeric(term)?;
    let largest = u64::MAX >> (64 - bits.len());
    if value > largest {
        return Err(format!("'{}' goes up to {largest:#x}", term.key));
    }
    for (index, bit) in bits.into_iter().enumerate() {
        *word = *word & !(1 << bit) | (value >> index & 1) << bit;
    }
    Ok(())
}

fn apply_if_common(spec: &mut EventSpec, term: Term) -> Result<bool, String> {
    let sampling = &mut spec.sampling;
    match (term.key, term.value) {
        ("name", Some(name)) if !name.is_empty() => spec.name = name.to_owned(),
        ("name", _) => return Err("'name' needs a value".into()),
        ("period", _) => (sampling.period, sampling.frequency) = (Some(numeric(term)?), None),
        ("freq", _) => (sampling.period, sampling.frequency) = (None, Some(numeric(term)?)),
        ("call-graph", Some(mode @ ("fp" | "dwarf" | "lbr" | "no"))) => {
            sampling.call_graph = Some(mode.to_owned());
        }
        ("call-graph", _) => return Err("'call-graph' is one of fp, dwarf, lbr and no".into()),
        ("stack-size", _) => sampling.stack_size = Some(numeric(term)?),
        ("max-stack", _) => sampling.max_stack = Some(numeric(term)?),
        ("inherit", _) => sampling.inherit = Some(numeric::<u64>(term)? != 0),
        ("no-inherit", _) => sampling.inherit = Some(numeric::<u64>(term)? == 0),
        ("time", _) => sampling.time = Some(numeric::<u64>(term)? != 0),
        (key, _) => match config_word(&mut spec.attr, key) {
            Some(word) => *word = numeric(term)?,
            None => return Ok(false),
        },
    }
    Ok(true)
}

fn config_word<'a>(attr: &'a mut Attr, name: &str) -> Option<&'a mut u64> {
    match name {
        "config" => Some(&mut attr.config),
        "config1" => Some(&mut attr.config1),
        "config2" => Some(&mut attr.config2),
        "config3" => Some(&mut attr.config3),
        _ => None,
    }
}

/// A term without a value is 1.
fn numeric<T: TryFrom<u64>>(term: Term) -> Result<T, String> {
    let text = term.value.unwrap_or("1");
    let value = syntax::number(text);
    let value = value.ok_or_else(|| format!("'{}' needs a number, not '{text}'", term.key))?;
    T::try_from(value).map_err(|_| format!("{text} is too large for '{}'", term.key))
}

fn unknown(key: &str, known: impl Iterator<Item = String>) -> String {
    let known: Vec<_> = known.collect();
    match suggest::hint(key, known.iter().cloned()) {
        hint if hint.is_empty() => format!("unknown term '{key}'; it takes {}", known.join(", ")),
        hint => format!("unknown term '{key}'{hint}"),
    }
}
