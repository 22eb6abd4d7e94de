//! The ways in which perf lets a value follow its letter, and clap does not.

use std::ffi::OsString;

use clap::{Arg, Command};

/// Turns `-z3` into `-z=3`, and `"-F 99"` in one word into `-F=99`. `words` are those after the
/// subcommand's name. Values, and the words of a workload, stay as they are.
pub fn respell(command: &Command, words: &mut [OsString]) {
    let has_workload = command.get_positionals().any(Arg::is_trailing_var_arg_set);
    let with_value = || command.get_arguments().filter(|flag| flag.get_action().takes_values());
    let mut words = words.iter_mut();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        let is_flag = text.starts_with('-') && text != "-";
        if text == "--" || !is_flag && has_workload {
            return;
        }
        let found = match text.strip_prefix("--") {
            _ if !is_flag => None,
            Some(long) => {
                with_value().find(|flag| flag.get_long() == Some(long)).map(|flag| (flag, ""))
            }
            None => text.char_indices().find_map(|(at, letter)| {
                let flag = with_value().find(|flag| flag.get_short() == Some(letter))?;
                Some((flag, &text[at + letter.len_utf8()..]))
            }),
        };
        let Some((flag, value)) = found else { continue };
        if value.is_empty() {
            if flag.get_num_args().is_none_or(|count| count.min_values() > 0) {
                words.next();
            }
        } else if is_misread(flag, value) && word.to_str().is_some() {
            let letters = &text[..text.len() - value.len()];
            *word = format!("{letters}={}", value.trim_start()).into();
        }
    }
}

/// Of a value that shares a word with its letter.
fn is_misread(flag: &Arg, value: &str) -> bool {
    // A space is a good separator.
    let has_gap = value.starts_with(' ') && flag.get_long() != Some("field-separator");
    has_gap || flag.is_require_equals_set() && value.starts_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `|` stands between words.
    fn respelt(line: &str) -> String {
        let mut words: Vec<_> = line.split('|').map(OsString::from).collect();
        let definition = crate::cli::definition();
        respell(definition.find_subcommand(&words[0]).unwrap(), &mut words[1..]);
        words.join("|".as_ref()).into_string().unwrap()
    }

    #[test]
    fn a_value_is_parted_from_its_letter() {
        assert_eq!(respelt("record|-gF 99|-z|-qz3|-D  -1"), "record|-gF=99|-z|-qz=3|-D=-1");
        assert_eq!(respelt("record|--output|x|-e a, b|ls"), "record|--output|x|-e=a, b|ls");
        assert_eq!(respelt("annotate|main|-i x"), "annotate|main|-i=x");
    }

    #[test]
    fn values_separators_and_workloads_are_left_alone() {
        for line in [
            "record|ls|-F 99|-z3",
            "record|-z|ls|-F 99",
            "record|--|-F 99",
            "record|-oz3|-z=3|-F99|-é 1",
            "stat|-x |-x ,",
            "stat|-x|-I 5|--field-separator|-I 5",
        ] {
            assert_eq!(respelt(line), line);
        }
    }
}
