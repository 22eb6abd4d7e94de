//! The versions of language runtimes that `scripts/fetch-runtimes` fetches.

use std::path::PathBuf;

use crate::needs::{skip, tool_cache};

/// The executable of a version of CPython, such as `3.12`.
#[track_caller]
pub fn python(version: &str) -> Option<PathBuf> {
    Some(fetched(&format!("python-{version}"))?.join(format!("bin/python{version}")))
}

/// The directory that holds `java` and `javac` of a version of the JDK. The distribution's comes first.
#[track_caller]
pub fn jdk(version: u32) -> Option<PathBuf> {
    let packaged = ["-amd64", "-arm64", ""]
        .map(|machine| PathBuf::from(format!("/usr/lib/jvm/java-{version}-openjdk{machine}/bin")));
    match packaged.into_iter().find(|directory| directory.join("javac").is_file()) {
        Some(directory) => Some(directory),
        None => Some(fetched(&format!("openjdk-{version}"))?.join("lib/jvm/bin")),
    }
}

/// The `go` command of a version such as `1.26.3`.
#[track_caller]
pub fn go(version: &str) -> Option<PathBuf> {
    Some(fetched(&format!("go-{version}"))?.join("bin/go"))
}

#[track_caller]
fn fetched(name: &str) -> Option<PathBuf> {
    let directory = tool_cache().join("runtimes").join(name);
    if directory.join("fetched").exists() {
        return Some(directory);
    }
    skip(&format!("it needs {name}; scripts/install-packages test fetches it with micromamba"));
    None
}
