//! The letters after an event's name.

use dwell_format::attr::flag;

use super::{EventSpec, Grouping};

const LETTERS: &str = "ukhIGHpPSDWeb";

pub fn are_modifiers(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|letter| LETTERS.contains(letter))
}

/// Applies an event's own modifiers together with those of its group.
pub fn apply(spec: &mut EventSpec, own: &str, of_group: &str) -> Result<(), String> {
    check(own)?;
    check(of_group)?;
    let has = |letter| own.contains(letter) || of_group.contains(letter);
    let precision = own.matches('p').count() + of_group.matches('p').count();
    if precision > 3 {
        return Err("precision goes up to 'ppp'".into());
    }
    spec.chose_levels = has('u') || has('k') || has('h');
    spec.chose_guest_or_host = has('G') || has('H');
    spec.most_precise = has('P');
    spec.sample_read = has('S');
    spec.weak_group = has('W');
    spec.shared_counter = has('b');

    let precision = if spec.most_precise { 3 } else { precision as u64 };
    // The kernel takes these two from a group's leader only.
    let leads = spec.grouping != Grouping::Member;
    for (bit, on) in [
        (flag::EXCLUDE_USER, spec.chose_levels && !has('u')),
        (flag::EXCLUDE_KERNEL, spec.chose_levels && !has('k')),
        (flag::EXCLUDE_HV, spec.chose_levels && !has('h')),
        (flag::EXCLUDE_HOST, spec.chose_guest_or_host && !has('H')),
        (flag::EXCLUDE_GUEST, (spec.chose_guest_or_host || precision > 0) && !has('G')),
        (flag::EXCLUDE_IDLE, has('I')),
        (flag::PINNED, has('D') && leads),
        (flag::EXCLUSIVE, has('e') && leads),
    ] {
        spec.attr.set_flag(bit, on);
    }
    spec.attr.flags |= precision << flag::PRECISE_IP_SHIFT;
    Ok(())
}

fn check(modifiers: &str) -> Result<(), String> {
    for letter in modifiers.chars() {
        if !LETTERS.contains(letter) {
            return Err(format!("'{letter}' is not a modifier; those are {LETTERS}"));
        }
        if letter != 'p' && modifiers.matches(letter).count() > 1 {
            return Err(format!("the modifier '{letter}' is given twice"));
        }
    }
    Ok(())
}
