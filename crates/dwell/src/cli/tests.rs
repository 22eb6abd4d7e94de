//! Checks of every command's definition at once.

use super::*;

/// Every command with its path, the top one included.
fn commands() -> Vec<(String, clap::Command)> {
    let mut all = vec![("dwell".to_owned(), definition())];
    let mut next = 0;
    while let Some((path, command)) = all.get(next).cloned() {
        let below = command.get_subcommands();
        all.extend(below.map(|below| (format!("{path} {}", below.get_name()), below.clone())));
        next += 1;
    }
    all
}

/// The uses of dwell in one line of shell.
fn invocations(line: &str) -> Vec<Vec<&str>> {
    let words: Vec<_> = line.split_whitespace().take_while(|word| *word != "#").collect();
    let parts = words.split(|word| ["|", "&&", "&", ">", "<", "2>", "\\"].contains(word));
    let parts = parts.map(|part| part.iter().skip_while(|word| ["$", "sudo"].contains(word)));
    let parts = parts.map(|part| part.map(|word| word.trim_matches(['\'', '"'])).collect());
    parts.filter(|part: &Vec<_>| part.first() == Some(&"dwell")).collect()
}

/// Placeholders such as PID make bad values, but every flag and subcommand must exist.
fn unknown_word(words: &[&str]) -> Option<String> {
    let error = parse_words(&words.iter().map(OsString::from).collect::<Vec<_>>()).err()?;
    let unknown = matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand);
    unknown.then(|| format!("{}: {}", words.join(" "), error.to_string().lines().next().unwrap()))
}

#[test]
fn definitions_are_consistent() {
    definition().debug_assert();
}

#[test]
fn every_help_has_an_example_that_parses() {
    let mut faults = Vec::new();
    for (path, mut command) in commands() {
        let help = command.render_long_help().to_string();
        let examples = help.split_once("Examples:\n").map_or("", |(_, examples)| examples);
        if !examples.contains(&path) {
            faults.push(format!("{path} has no example"));
        }
        let uses = examples.lines().flat_map(invocations);
        faults.extend(uses.filter_map(|words| unknown_word(&words)));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_flag_is_described() {
    for (path, command) in commands() {
        for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
            assert!(argument.get_help().is_some(), "{path}: {} has no help", argument.get_id());
        }
    }
}

/// The `sh` blocks are run by the tests of the manual. This covers what cannot be run.
#[test]
fn the_manual_shows_only_flags_that_exist() {
    let mut faults = Vec::new();
    for page in dwell_testkit::manual_pages() {
        let blocks = page.blocks("text");
        let uses = blocks.iter().flat_map(|block| block.lines()).flat_map(invocations);
        faults.extend(uses.filter_map(|words| unknown_word(&words)));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_flag_of_perf_is_ours_or_is_refused_by_name() {
    let (all, mut faults) = (commands(), Vec::new());
    for flag in perf::flags() {
        let path = format!("dwell {}", flag.command);
        let (_, command) = all.iter().find(|(known, _)| *known == path).expect(&path);
        let ours = |typed: &str| {
            command.get_arguments().find(|argument| {
                let longs = argument.get_long().into_iter();
                let mut longs = longs.chain(argument.get_all_aliases().unwrap_or_default());
                let mut shorts = argument.get_short_and_visible_aliases().into_iter().flatten();
                longs.any(|long| typed == format!("--{long}"))
                    || shorts.any(|short| typed == format!("-{short}"))
            })
        };
        // Otherwise the letter means something else here, or the message denies a flag we have.
        if let (Some(short), Some(long)) = (flag.short, flag.long)
            && ours(short) != ours(long)
        {
            faults.push(format!("{path}: {short} and {long} are one flag in perf"));
        }
        for typed in flag.short.into_iter().chain(flag.long).filter(|typed| ours(typed).is_none()) {
            let words: Vec<_> = path.split(' ').chain([typed]).map(OsString::from).collect();
            let error = parse_words(&words).err();
            let said = error.and_then(|error| explain_perf_usage(&words, &error));
            if !said.is_some_and(|said| said.starts_with(&format!("`{typed}`"))) {
                faults.push(format!("{path}: {typed} is not refused by name"));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
