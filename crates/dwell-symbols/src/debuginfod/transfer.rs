//! One request, with its limits and its progress.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use ureq::http::{HeaderName, HeaderValue, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::DebuginfodOptions;

/// How often limits are checked while nothing comes.
const PULSE: Duration = Duration::from_millis(100);
const FIRST_REPORT: Duration = Duration::from_secs(1);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const NOT_ACCEPTABLE: u16 = 406;

pub(super) enum Answer {
    /// In an unnamed file.
    File(File),
    Absent,
    /// Over the limit that this variable sets.
    Over(&'static str),
}

enum Message {
    Head {
        status: u16,
        length: Option<u64>,
    },
    /// An empty one marks the end.
    Chunk(Vec<u8>),
}

pub(super) struct Client {
    tls: TlsConfig,
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Client {
    /// `headers` has one on each line. Those that are malformed are left out, as by elfutils.
    pub fn new(headers: &str, largest: Option<u64>) -> Self {
        // Deprecated for lacking post-quantum key exchange, which public files do not call for.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let system = rustls_native_certs::load_native_certs().certs;
        let system: Vec<_> =
            system.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
        let roots =
            if system.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&system) };
        let tls =
            TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(roots);

        let limit = largest.map(|bytes| format!("X-DEBUGINFOD-MAXSIZE: {bytes}"));
        let headers = headers.lines().chain(limit.as_deref()).filter_map(|line| {
            let (name, value) = line.split_once(':')?;
            name.trim().parse().ok().zip(value.trim().parse().ok())
        });
        Self { tls: tls.build(), headers: headers.collect() }
    }

    /// `report` gets lines about the wait and the download, in which `name` stands for the file.
    pub fn get(
        &self,
        url: &str,
        name: &str,
        limits: &DebuginfodOptions,
        report: impl Fn(String),
    ) -> io::Result<Answer> {
        let messages = self.request_in_background(url)?;
        let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
        let is_too_large = |bytes| limits.largest.is_some_and(|largest| bytes > largest);
        let (start, mut file) = (Instant::now(), unnamed_file()?);
        let (mut heard, mut next_report) = (start, start + FIRST_REPORT);
        let (mut received, mut size) = (0, None);
        loop {
            let message = match messages.recv_timeout(PULSE) {
                Ok(message) => Some(message?),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(io::ErrorKind::ConnectionAborted.into());
                }
            };
            if message.is_some() {
                heard = Instant::now();
            }
            match message {
                Some(Message::Head { status: 404, .. }) => return Ok(Answer::Absent),
                Some(Message::Head { status: NOT_ACCEPTABLE, .. }) if limits.largest.is_some() => {
                    return Ok(Answer::Over("DEBUGINFOD_MAXSIZE"));
                }
                Some(Message::Head { status: 200, length }) if length.is_some_and(is_too_large) => {
                    return Ok(Answer::Over("DEBUGINFOD_MAXSIZE"));
                }
                Some(Message::Head { status: 200, length }) => {
                    let size = size.insert(length.map_or("size unknown".into(), megabytes));
                    report(format!("downloading {url} for {name} ({size})"));
                }
                Some(Message::Head { status, .. }) => {
                    return Err(io::Error::other(format!("status {status}")));
                }
                Some(Message::Chunk(chunk)) if chunk.is_empty() => return Ok(Answer::File(file)),
                Some(Message::Chunk(chunk)) => {
                    received += chunk.len() as u64;
                    if is_too_large(received) {
                        return Ok(Answer::Over("DEBUGINFOD_MAXSIZE"));
                    }
                    file.write_all(&chunk)?;
                }
                None => {}
            }
            if let Some(timeout) = limits.timeout.filter(|&timeout| heard.elapsed() > timeout) {
                let what = if size.is_some() {
                    "the download stalled for"
                } else {
                    "no answer within the timeout of"
                };
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("{what} {} s", timeout.as_secs()),
                ));
            }
            if limits.longest.is_some_and(|longest| start.elapsed() > longest) {
                return Ok(Answer::Over("DEBUGINFOD_MAXTIME"));
            }
            if Instant::now() >= next_report {
                next_report = Instant::now() + REPORT_INTERVAL;
                report(match &size {
                    Some(size) => format!("{name}: {} so far ({size})", megabytes(received)),
                    None => format!(
                        "waiting {} s for {url}, for {name}; DEBUGINFOD_URLS= stays offline",
                        start.elapsed().as_secs()
                    ),
                });
            }
        }
    }

    /// ureq can limit a body's whole time but not a silence within it, and shows no progress, so
    /// another thread does the waiting.
    fn request_in_background(&self, url: &str) -> io::Result<mpsc::Receiver<io::Result<Message>>> {
        let uri = url.parse::<Uri>().unwrap_or_default();
        let is_local = matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        let agent: ureq::Agent = ureq::Agent::config_builder()
            .tls_config(self.tls.clone())
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_local))
            .user_agent(concat!("dwell/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .build()
            .into();
        let request = self
            .headers
            .iter()
            .fold(agent.get(url), |request, (name, value)| request.header(name, value));
        let (sender, receiver) = mpsc::sync_channel(4);
        std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
            let relayed = request
                .call()
                .map_err(io::Error::other)
                .and_then(|response| relay(response, &sender));
            // Whoever asked may have given up.
            let _ = relayed.map_err(|cause| sender.send(Err(cause)));
        })?;
        Ok(receiver)
    }
}

/// In memory where there is no directory for temporary files, as in a bare container.
fn unnamed_file() -> io::Result<File> {
    tempfile::tempfile().or_else(|_| Ok(memfd_create("debuginfod", MemfdFlags::CLOEXEC)?.into()))
}

fn relay(
    response: ureq::http::Response<ureq::Body>,
    sender: &SyncSender<io::Result<Message>>,
) -> io::Result<()> {
    let send =
        |message| sender.send(Ok(message)).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe));
    send(Message::Head {
        status: response.status().as_u16(),
        length: response.body().content_length(),
    })?;
    let (mut body, mut buffer) = (response.into_body().into_reader(), vec![0; 256 << 10]);
    loop {
        let length = body.read(&mut buffer)?;
        send(Message::Chunk(buffer[..length].to_vec()))?;
        if length == 0 {
            return Ok(());
        }
    }
}
