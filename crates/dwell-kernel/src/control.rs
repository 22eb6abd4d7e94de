//! The channel of `--control`, over which another program steers `record` or `stat`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use dwell_format::attr::flag;
use dwell_format::text::printable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::{Errno, FdFlags};

use crate::event::{EventSpec, Grouping};

/// perf sends the NUL too, and its clients read five bytes.
const ACK: &[u8] = b"ack\n\0";
/// No write to a pipe is torn up to this length.
const PIPE_BUF: usize = 4096;

/// The value of `--control`: where commands come from, and where they are acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Fifos(PathBuf, Option<PathBuf>),
    Descriptors(RawFd, Option<RawFd>),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (kind, ends) = text.split_once(':')?;
            let (commands, acks) = match ends.split_once(',') {
                Some((commands, acks)) => (commands, Some(acks).filter(|acks| !acks.is_empty())),
                None => (ends, None),
            };
            let number = |text: &str| text.parse().ok().filter(|&fd: &RawFd| fd >= 0);
            match (kind, acks) {
                _ if commands.is_empty() => None,
                ("fifo", _) => Some(Self::Fifos(commands.into(), acks.map(PathBuf::from))),
                ("fd", None) => Some(Self::Descriptors(number(commands)?, None)),
                ("fd", Some(acks)) => {
                    Some(Self::Descriptors(number(commands)?, Some(number(acks)?)))
                }
                _ => None,
            }
        };
        parse().ok_or("write fifo:CTL[,ACK] with paths, or fd:CTL[,ACK] with numbers")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// The event of that name, or all of them.
    Enable(Option<String>),
    Disable(Option<String>),
    Snapshot,
    Stop,
    Ping,
    Evlist(Listing),
}

/// What `evlist` shows beside the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Names,
    /// `-v`
    Attributes,
    /// `-g`
    Groups,
    /// `-F`
    Frequencies,
}

/// The answer to `evlist`.
pub fn list(events: &[&EventSpec], listing: Listing) -> Vec<String> {
    let describe = |EventSpec { name, attr, .. }: &EventSpec| match listing {
        Listing::Names | Listing::Groups => name.clone(),
        Listing::Attributes => {
            let fields = attr.describe().into_iter().map(|(key, value)| format!("{key}: {value}"));
            format!("{name}: {}", fields.collect::<Vec<_>>().join(", "))
        }
        Listing::Frequencies => {
            let key = if attr.has_flag(flag::FREQ) { "sample_freq" } else { "sample_period" };
            format!("{name}: {key}={}", attr.sample_period)
        }
    };
    let joins = |_: &&EventSpec, next: &&EventSpec| {
        listing == Listing::Groups && next.grouping == Grouping::Member
    };
    let line = |group: &[&EventSpec]| match group {
        [alone] => describe(alone),
        _ => format!("{{{}}}", group.iter().copied().map(describe).collect::<Vec<_>>().join(",")),
    };
    events.chunk_by(joins).map(line).collect()
}

/// To be reported and, as in perf, not acknowledged: that would say that it was done.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "'{0}' is no command of --control: send enable [EVENT], disable [EVENT], snapshot, stop, \
     ping or evlist [-v|-g|-F]"
)]
pub struct UnknownCommand(String);

impl FromStr for Command {
    type Err = UnknownCommand;

    fn from_str(line: &str) -> Result<Self, Self::Err> {
        let (verb, argument) = match line.split_once(char::is_whitespace) {
            Some((verb, argument)) => (verb, Some(argument.trim_start())),
            None => (line, None),
        };
        Ok(match (verb, argument) {
            ("enable", event) => Self::Enable(event.map(str::to_owned)),
            ("disable", event) => Self::Disable(event.map(str::to_owned)),
            ("snapshot", None) => Self::Snapshot,
            ("stop", None) => Self::Stop,
            ("ping", None) => Self::Ping,
            ("evlist", None) => Self::Evlist(Listing::Names),
            ("evlist", Some("-v")) => Self::Evlist(Listing::Attributes),
            ("evlist", Some("-g")) => Self::Evlist(Listing::Groups),
            ("evlist", Some("-F")) => Self::Evlist(Listing::Frequencies),
            _ => return Err(UnknownCommand(printable(line.as_bytes()).chars().take(40).collect())),
        })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {} for --control: {cause}", path.display())]
    Open { path: PathBuf, cause: io::Error },
    #[error("{} is no FIFO, which --control needs: make one with mkfifo", .0.display())]
    NoFifo(PathBuf),
    #[error("--control would read its own acknowledgements: give it two FIFOs or pipes")]
    OnePipe,
    #[error("descriptor {fd} of --control is not open for {purpose}: open it in dwell's caller")]
    Descriptor { fd: RawFd, purpose: &'static str },
}

/// Neither reading nor acknowledging ever blocks, whatever the other side does.
#[derive(Debug)]
pub struct Channel {
    /// Gone once the last writer has closed it.
    commands: Option<OwnedFd>,
    acks: Option<OwnedFd>,
    /// The start of a command that the end of the buffer cut.
    unfinished: Vec<u8>,
}

impl Channel {
    /// Inherited descriptors stay open, so that the workload can steer its own recording.
    pub fn open(address: &Address) -> Result<Self, Error> {
        let (commands, acks) = match address {
            Address::Fifos(commands, acks) => {
                (open_fifo(commands)?, acks.as_deref().map(open_fifo).transpose()?)
            }
            Address::Descriptors(commands, acks) => (
                inherited(*commands, OFlags::WRONLY, "reading")?,
                acks.map(|fd| inherited(fd, OFlags::RDONLY, "writing")).transpose()?,
            ),
        };
        let pipe = |fd: &OwnedFd| {
            let status = rustix::fs::fstat(fd).ok()?;
            let is_pipe = FileType::from_raw_mode(status.st_mode) == FileType::Fifo;
            is_pipe.then_some((status.st_dev, status.st_ino))
        };
        if acks.as_ref().and_then(pipe).is_some_and(|acks| Some(acks) == pipe(&commands)) {
            return Err(Error::OnePipe);
        }
        Ok(Self { commands: Some(commands), acks, unfinished: Vec::new() })
    }

    /// Readable when [`Self::receive`] has work. `None` once no command can come.
    pub fn wake(&self) -> Option<BorrowedFd<'_>> {
        self.commands.as_ref().map(AsFd::as_fd)
    }

    /// The commands that have come. Each ends at a newline, at a NUL or where its write ended.
    pub fn receive(&mut self) -> Vec<Result<Command, UnknownCommand>> {
        let Some(fd) = self.wake().filter(|&fd| !ready(fd, PollFlags::IN).is_empty()) else {
            return Vec::new();
        };
        let mut buffer = [0; PIPE_BUF];
        let length = match rustix::io::read(fd, &mut buffer) {
            Err(Errno::AGAIN | Errno::INTR) => return Vec::new(),
            read => read.unwrap_or(0),
        };
        let has_more = length == PIPE_BUF && ready(fd, PollFlags::IN).contains(PollFlags::IN);
        if length == 0 {
            self.commands = None;
        }
        let text = [&std::mem::take(&mut self.unfinished), &buffer[..length]].concat();
        let mut lines = text.split(|byte| b"\n\0".contains(byte));
        if has_more {
            self.unfinished.extend(lines.next_back().into_iter().flatten().take(PIPE_BUF));
        }
        let parse = |line: &[u8]| String::from_utf8_lossy(line).parse();
        lines.map(<[u8]>::trim_ascii).filter(|line| !line.is_empty()).map(parse).collect()
    }

    /// Call this once a command has taken effect. If nobody reads them, they are dropped.
    pub fn acknowledge(&self) {
        let has_room = |fd: &&OwnedFd| ready(fd.as_fd(), PollFlags::OUT) == PollFlags::OUT;
        if let Some(fd) = self.acks.as_ref().filter(has_room) {
            let _ = rustix::io::retry_on_intr(|| rustix::io::write(fd, ACK));
        }
    }
}

/// Being a writer too, we never see the end of the FIFO while clients come and go.
fn open_fifo(path: &Path) -> Result<OwnedFd, Error> {
    let failed = |cause: Errno| match cause {
        Errno::NOENT => Error::NoFifo(path.into()),
        _ => Error::Open { path: path.into(), cause: cause.into() },
    };
    let require_fifo = |status: rustix::fs::Stat| match FileType::from_raw_mode(status.st_mode) {
        FileType::Fifo => Ok(()),
        _ => Err(Error::NoFifo(path.into())),
    };
    // Merely opening a device can act on it, and the path may change between the two looks.
    require_fifo(rustix::fs::stat(path).map_err(failed)?)?;
    let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOCTTY;
    let fd = rustix::fs::open(path, flags, Mode::empty()).map_err(failed)?;
    require_fifo(rustix::fs::fstat(&fd).map_err(failed)?)?;
    Ok(fd)
}

/// A copy of a descriptor that came through our exec, if it is open for writing.
pub fn inherited_output(fd: RawFd) -> Option<OwnedFd> {
    inherited(fd, OFlags::RDONLY, "writing").ok()
}

/// A copy of a descriptor that came through our exec, and is not in the access mode `unfit`.
fn inherited(fd: RawFd, unfit: OFlags, purpose: &'static str) -> Result<OwnedFd, Error> {
    let copy = || {
        // SAFETY: the number is not negative, and only `fcntl` sees it, which refuses a closed one.
        let fd = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) })?;
        let is_ours = rustix::io::fcntl_getfd(fd).ok()?.contains(FdFlags::CLOEXEC);
        let mode = rustix::fs::fcntl_getfl(fd).ok()? & OFlags::RWMODE;
        fd.try_clone_to_owned().ok().filter(|_| !is_ours && mode != unfit)
    };
    copy().ok_or(Error::Descriptor { fd, purpose })
}

/// `O_NONBLOCK` is no alternative: the client may share the descriptor's flags.
fn ready(fd: BorrowedFd, wanted: PollFlags) -> PollFlags {
    let mut fds = [PollFd::new(&fd, wanted)];
    let _ = rustix::io::retry_on_intr(|| poll(&mut fds, Some(&Timespec::default())));
    fds[0].revents()
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::{Read, Write};
    use std::os::fd::AsRawFd;

    use super::*;

    fn over_pipes() -> (Channel, File, File) {
        let (commands, client) = rustix::pipe::pipe().unwrap();
        let (answers, acks) = rustix::pipe::pipe().unwrap();
        let address = format!("fd:{},{}", commands.as_raw_fd(), acks.as_raw_fd());
        (Channel::open(&address.parse().unwrap()).unwrap(), client.into(), answers.into())
    }

    #[test]
    fn commands_end_at_a_newline_a_nul_or_the_end_of_a_write() {
        let (mut channel, mut client, _) = over_pipes();
        assert_eq!(channel.receive(), []);
        client.write_all(b"enable\n\0disable  cycles:u\r\nevlist -F\0\x1bstop\nping").unwrap();
        let [enable, disable, evlist, unknown, ping] = &channel.receive()[..] else { panic!() };
        assert_eq!(enable, &Ok(Command::Enable(None)));
        assert_eq!(disable, &Ok(Command::Disable(Some("cycles:u".into()))));
        assert_eq!(evlist, &Ok(Command::Evlist(Listing::Frequencies)));
        assert!(!unknown.as_ref().unwrap_err().to_string().contains('\x1b'));
        assert_eq!(ping, &Ok(Command::Ping));
    }

    #[test]
    fn a_flood_loses_no_command_and_unread_acknowledgements_block_nothing() {
        let (mut channel, mut client, mut answers) = over_pipes();
        client.write_all(&b"ping\n".repeat(10_000)).unwrap();
        let received: Vec<_> = (0..20).flat_map(|_| channel.receive()).collect();
        assert_eq!(received.len(), 10_000);
        assert!(received.iter().all(|command| command == &Ok(Command::Ping)));
        (0..20_000).for_each(|_| channel.acknowledge());
        let mut first = [0; 10];
        answers.read_exact(&mut first).unwrap();
        assert_eq!(&first, b"ack\n\0ack\n\0");
    }

    #[test]
    fn what_is_no_channel_is_refused() {
        for text in ["", "ctl", "fifo:", "fifo:,ack", "fd:x", "fd:-1", "fd:3,4,5", "tcp:80"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
        let scratch = tempfile::tempdir().unwrap();
        let (fifo, file) = (scratch.path().join("fifo"), scratch.path().join("file"));
        rustix::fs::mknodat(rustix::fs::CWD, &fifo, FileType::Fifo, Mode::RWXU, 0).unwrap();
        let ours = File::create(&file).unwrap();
        let open = |acks| Channel::open(&Address::Fifos(fifo.clone(), acks));
        assert!(open(None).is_ok());
        assert!(matches!(open(Some(file)), Err(Error::NoFifo(_))));
        assert!(matches!(open(Some(fifo.clone())), Err(Error::OnePipe)));
        for fd in [ours.as_raw_fd(), RawFd::MAX] {
            let opened = Channel::open(&Address::Descriptors(fd, None));
            assert!(matches!(opened, Err(Error::Descriptor { .. })));
        }
    }
}
