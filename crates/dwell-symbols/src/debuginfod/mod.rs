//! Downloads from the servers in `DEBUGINFOD_URLS`.

mod options;
mod shared;
mod transfer;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once, OnceLock};

use dwell_format::text::{hex, printable};

pub use self::options::{DebuginfodOptions, Progress};
use self::transfer::{Answer, Client};
use crate::cache::{self, Member};
use crate::diagnostics::{DESCRIPTOR_REMEDY, Diagnostics, lacks_descriptors, lock};
use crate::elf::Elf;
use crate::{Cache, build_id};

#[derive(Clone, Copy)]
pub(crate) enum Artifact {
    Executable,
    DebugInfo,
}

impl Artifact {
    /// What servers and the shared cache call it, and what our cache does.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Executable => (shared::EXECUTABLE, cache::BINARY),
            Self::DebugInfo => (shared::DEBUG_INFO, cache::DEBUG),
        }
    }
}

pub(crate) struct Debuginfod {
    servers: Vec<Server>,
    options: DebuginfodOptions,
    client: OnceLock<Client>,
    expiry: Once,
    cache: Option<Cache>,
    progress: Option<Progress>,
    diagnostics: Arc<Diagnostics>,
}

struct Server {
    url: String,
    /// The user accepts only signed files from it.
    needs_signatures: bool,
    /// Held for a whole request, so that a dead server is tried once, not once by each thread.
    is_dead: Mutex<bool>,
}

impl Debuginfod {
    /// A word that starts with `ima:` sets the policy of the URLs after it.
    pub fn new(
        words: &[String],
        options: DebuginfodOptions,
        cache: Option<Cache>,
        progress: Option<Progress>,
        diagnostics: Arc<Diagnostics>,
    ) -> Self {
        let (mut servers, mut needs_signatures) = (Vec::new(), false);
        for word in words {
            match word.strip_prefix("ima:") {
                Some("enforcing") => needs_signatures = true,
                Some("ignore") => needs_signatures = false,
                Some(_) => {}
                None => {
                    let url = word.trim_end_matches('/').into();
                    servers.push(Server { url, needs_signatures, is_dead: false.into() });
                }
            }
        }
        Self {
            servers,
            options,
            client: OnceLock::new(),
            expiry: Once::new(),
            cache,
            progress,
            diagnostics,
        }
    }

    /// Where the shared cache has a file, or would have it.
    pub fn shared_path(&self, id: &[u8], artifact: Artifact) -> Option<PathBuf> {
        Some(self.options.shared_cache.as_ref()?.join(hex(id)).join(artifact.names().0))
    }

    /// A file by its build id, from the shared cache or a server. `path` names it to the user.
    pub fn fetch(&self, id: &[u8], artifact: Artifact, path: &Path) -> Option<Elf> {
        if !build_id::is_known(id) {
            return None;
        }
        let open = |place: Option<PathBuf>| {
            Elf::open(&place?, &self.diagnostics).ok().filter(|elf| is_sound(elf, id))
        };
        let from_shared = || open(self.shared_path(id, artifact));
        from_shared().or_else(|| {
            let elf =
                self.servers.iter().find_map(|server| self.ask(server, id, artifact, path))?;
            self.keep(&elf, id, artifact, path);
            // A file that has a name needs no descriptor, and there may be hundreds.
            from_shared().or(Some(elf))
        })
    }

    fn ask(&self, server: &Server, id: &[u8], artifact: Artifact, path: &Path) -> Option<Elf> {
        let (url, name) = (&server.url, path.display().to_string());
        let request = format!("{url}/buildid/{}/{}", hex(id), artifact.names().0);
        let mut is_dead = lock(&server.is_dead);
        let (outcome, warning) = if server.needs_signatures {
            let warning = format!(
                "nothing is downloaded from {url}: DEBUGINFOD_URLS has ima:enforcing, and dwell cannot \
                 check IMA signatures; fetch the files with debuginfod-find, or put ima:ignore before it"
            );
            ("not asked, under ima:enforcing", Some(warning))
        } else if *is_dead {
            ("the server has failed", None)
        } else {
            match self.client().get(&request, &name, &self.options, |text| self.report(&text)) {
                Ok(Answer::File(file)) => match Elf::from_file(file, path, &self.diagnostics) {
                    Ok(elf) if is_sound(&elf, id) => return Some(elf),
                    _ => (
                        "a wrong file",
                        Some(format!("{url} sent a wrong file for {name}, which is not used")),
                    ),
                },
                Ok(Answer::Absent) => ("not on the server", None),
                Ok(Answer::Over(limit)) => (
                    "over a limit",
                    Some(format!(
                        "a file for {name} was not downloaded from {url}: it is over {limit}"
                    )),
                ),
                Err(cause) => {
                    *is_dead = true;
                    let remedy = remedy_for(&cause);
                    let warning = format!(
                        "debuginfod server {url} failed ({cause}) and was not asked again; {remedy}"
                    );
                    ("the server has failed", Some(warning))
                }
            }
        };
        self.diagnostics.looked(name, request, outcome);
        self.diagnostics.warn(warning?);
        None
    }

    fn client(&self) -> &Client {
        self.client.get_or_init(|| {
            let read = |path: &PathBuf| {
                let warn = |cause| {
                    let path = path.display();
                    self.diagnostics.warn(format!("cannot read DEBUGINFOD_HEADERS_FILE {path} ({cause}), so its headers are not sent"));
                };
                std::fs::read_to_string(path).map_err(warn).ok()
            };
            let headers = self.options.headers_file.as_ref().and_then(read);
            Client::new(&headers.unwrap_or_default(), self.options.largest)
        })
    }

    fn report(&self, text: &str) {
        if let Some(progress) = &self.progress {
            progress(&printable(text.as_bytes()));
        }
    }

    /// In our cache too, since the shared one forgets a file after a week.
    fn keep(&self, elf: &Elf, id: &[u8], artifact: Artifact, path: &Path) {
        if let Some(cache) = &self.cache {
            let name = cache::build_id_entry(id).join(artifact.names().1);
            let added = cache.add(&Member::new(name, path, elf.contents.clone()));
            if let Err(error) = added.and_then(|()| cache.trim()) {
                self.diagnostics.warn(error.to_string());
            }
        }
        let Some((top, place)) =
            self.options.shared_cache.as_ref().zip(self.shared_path(id, artifact))
        else {
            return;
        };
        // Old files cost only room, and the next run tries again.
        self.expiry.call_once(|| drop(shared::expire(top)));
        if let Err(cause) = shared::add(&place, &elf.contents) {
            self.diagnostics.warn(format!("cannot share downloads in {}: {cause}", top.display()));
        }
    }
}

fn is_sound(elf: &Elf, id: &[u8]) -> bool {
    build_id::same(&elf.build_id, id) && !elf.is_damaged
}

fn remedy_for(cause: &io::Error) -> &'static str {
    if cause.kind() == io::ErrorKind::TimedOut {
        "check DEBUGINFOD_URLS, or raise DEBUGINFOD_TIMEOUT"
    } else if lacks_descriptors(cause) {
        DESCRIPTOR_REMEDY
    } else if cause.to_string().contains("failed to lookup address") {
        "check the host's name in DEBUGINFOD_URLS; a static dwell finds only those that are in \
         /etc/hosts, or known to the DNS servers of /etc/resolv.conf"
    } else if cause.to_string().contains("certificate") {
        "add its authority to the system's certificates, or name that in SSL_CERT_FILE"
    } else {
        "check DEBUGINFOD_URLS, and DEBUGINFOD_HEADERS_FILE if it wants credentials"
    }
}
