//! Downloads from the servers in `DEBUGINFOD_URLS`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use dwell_format::text::hex;

use crate::build_id;
use crate::cache::{self, Member};
use crate::diagnostics::lock;
use crate::elf::Elf;
use crate::library::Context;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_DOWNLOAD: u64 = 8 << 30;

#[derive(Clone, Copy)]
pub(crate) enum Artifact {
    Executable,
    DebugInfo,
}

pub(crate) struct Debuginfod {
    servers: Vec<Server>,
    /// The longest silence, before the answer or within it.
    timeout: Duration,
}

struct Server {
    url: String,
    /// Held for a whole request, so that a dead server is tried once, not once by each thread.
    is_dead: Mutex<bool>,
}

impl Debuginfod {
    pub fn new(urls: &[String]) -> Self {
        let server =
            |url: &String| Server { url: url.trim_end_matches('/').into(), is_dead: false.into() };
        let seconds =
            std::env::var("DEBUGINFOD_TIMEOUT").ok().and_then(|text| text.parse::<u32>().ok());
        let timeout = seconds
            .filter(|&seconds| seconds > 0)
            .map(|seconds| Duration::from_secs(seconds.into()));
        Self {
            servers: urls.iter().map(server).collect(),
            timeout: timeout.unwrap_or(DEFAULT_TIMEOUT),
        }
    }
}

impl Context {
    /// Fetches a file by build id and keeps it in the cache. `path` names it to the user.
    pub fn download(&self, id: &[u8], artifact: Artifact, path: &Path) -> Option<Elf> {
        if !build_id::is_known(id) {
            return None;
        }
        let (route, name) = match artifact {
            Artifact::Executable => ("executable", cache::BINARY),
            Artifact::DebugInfo => ("debuginfo", cache::DEBUG),
        };
        self.debuginfod.servers.iter().find_map(|server| {
            let mut is_dead = lock(&server.is_dead);
            if *is_dead {
                return None;
            }
            let url = &server.url;
            let file = match self.fetch(&format!("{url}/buildid/{}/{route}", hex(id)), path) {
                Ok(file) => file?,
                Err(cause) => {
                    *is_dead = true;
                    self.diagnostics.warn(format!(
                        "debuginfod server {url} failed ({cause}) and was not asked again; check \
                         DEBUGINFOD_URLS, or raise DEBUGINFOD_TIMEOUT"
                    ));
                    return None;
                }
            };
            let elf = Elf::from_file(file, path, &self.diagnostics).ok();
            let Some(elf) = elf.filter(|elf| build_id::same(&elf.build_id, id) && !elf.is_damaged)
            else {
                let path = path.display();
                self.diagnostics
                    .warn(format!("{url} sent a wrong file for {path}, which is not used"));
                return None;
            };
            if let Some(cache) = &self.options.cache {
                let member =
                    Member::new(cache::build_id_entry(id).join(name), path, elf.contents.clone());
                if let Err(error) = cache.add(&member).and_then(|()| cache.trim()) {
                    self.diagnostics.warn(error.to_string());
                }
            }
            Some(elf)
        })
    }

    /// The body in an unnamed file, or `None` when the server does not have it.
    fn fetch(&self, url: &str, path: &Path) -> io::Result<Option<File>> {
        let timeout = self.debuginfod.timeout;
        let response = agent(url, timeout).get(url).call().map_err(io::Error::other)?;
        match response.status().as_u16() {
            200 => {}
            404 => return Ok(None),
            status => return Err(io::Error::other(format!("status {status}"))),
        }
        let report = |text: String| {
            if let Some(progress) = &self.options.progress {
                progress(&dwell_format::text::printable(text.as_bytes()));
            }
        };
        let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
        let size = response.body().content_length().map_or("size unknown".into(), megabytes);
        report(format!("downloading {url} for {} ({size})", path.display()));

        let chunks = read_in_background(response.into_body().into_reader())?;
        let mut file = tempfile::tempfile()?;
        let (mut received, mut reported) = (0, Instant::now());
        loop {
            let chunk = chunks
                .recv_timeout(timeout)
                .map_err(|_| io::Error::other("the download stalled"))??;
            if chunk.is_empty() {
                return Ok(Some(file));
            }
            received += chunk.len() as u64;
            if received > LARGEST_DOWNLOAD {
                return Err(io::Error::other("the file is over 8 GiB"));
            }
            file.write_all(&chunk)?;
            if reported.elapsed() > Duration::from_secs(2) {
                reported = Instant::now();
                report(format!("{}: {} so far ({size})", path.display(), megabytes(received)));
            }
        }
    }
}

fn agent(url: &str, timeout: Duration) -> ureq::Agent {
    // Deprecated for lacking post-quantum key exchange, which public files do not call for.
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build();
    let uri = url.parse::<ureq::http::Uri>().unwrap_or_default();
    let is_local = matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    ureq::Agent::config_builder()
        .tls_config(tls)
        .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
        .user_agent(concat!("dwell/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .timeout_resolve(Some(timeout))
        .timeout_connect(Some(timeout))
        .timeout_send_request(Some(timeout))
        .timeout_recv_response(Some(timeout))
        .build()
        .into()
}

/// ureq can limit a body's whole time but not a silence within it, so another thread does the
/// waiting. An empty chunk marks the end.
fn read_in_background(
    mut body: impl Read + Send + 'static,
) -> io::Result<mpsc::Receiver<io::Result<Vec<u8>>>> {
    let (sender, receiver) = mpsc::sync_channel(4);
    std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        loop {
            let chunk = body.read(&mut buffer).map(|length| buffer[..length].to_vec());
            let is_last = !chunk.as_ref().is_ok_and(|chunk| !chunk.is_empty());
            if sender.send(chunk).is_err() || is_last {
                return;
            }
        }
    })?;
    Ok(receiver)
}
