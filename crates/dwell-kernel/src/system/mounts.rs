//! Where the kernel's own file systems are.

use std::fs;
use std::path::PathBuf;

use rustix::mount::{MountFlags, mount};

const USUAL_TRACEFS: &str = "/sys/kernel/tracing";

/// Where tracefs is. If it is not mounted and this process may, mounts it in its usual place.
pub fn tracefs() -> Option<PathBuf> {
    find("tracefs").or_else(|| find("debugfs").map(|debugfs| debugfs.join("tracing"))).or_else(
        || {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            mount("tracefs", USUAL_TRACEFS, "tracefs", flags, None).ok()?;
            Some(USUAL_TRACEFS.into())
        },
    )
}

pub fn cgroup2_mount() -> Option<PathBuf> {
    find("cgroup2")
}

fn find(file_system: &str) -> Option<PathBuf> {
    find_in(&String::from_utf8_lossy(&fs::read("/proc/self/mounts").ok()?), file_system)
}

/// The shortest path wins: the others are usually bind mounts made for containers.
fn find_in(mounts: &str, file_system: &str) -> Option<PathBuf> {
    let paths = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let path = fields.next()?;
        (fields.next()? == file_system).then_some(path)
    });
    let path = paths.min_by_key(|path| path.len())?;
    Some(path.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_found_by_type_and_unescaped() {
        let mounts = "cgroup2 /a tmpfs rw 0 0\n\
                      none /srv/container/sys/fs/cgroup cgroup2 rw 0 0\n\
                      none /my\\040groups cgroup2 rw 0 0\n";
        assert_eq!(find_in(mounts, "cgroup2"), Some("/my groups".into()));
        assert_eq!(find_in(mounts, "tracefs"), None);
    }
}
