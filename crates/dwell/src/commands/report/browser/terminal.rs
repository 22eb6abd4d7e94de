//! Taking the terminal over, and giving it back on every way out.

use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::sync::mpsc::{self, Receiver, Sender};

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;

pub enum Input {
    Key(KeyEvent),
    Redraw,
    /// A signal that ends the program.
    Stop(u8),
}

enum Wake {
    Terminal(io::Result<Event>),
    Signal(i32),
    Bell,
}

pub struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    wakes: Receiver<Wake>,
    waker: Sender<Wake>,
}

/// Whether there is a screen to draw on and a keyboard to read. Standard input may hold the recording.
pub fn is_available() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("TERM").is_some_and(|name| !name.is_empty() && name != "dumb")
        && (io::stdin().is_terminal() || std::fs::File::open("/dev/tty").is_ok())
        && rustix::termios::tcgetwinsize(io::stdout()).is_ok_and(|size| size.ws_row > 0)
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT])?;
        let (sender, wakes) = mpsc::channel();
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::new(io::stdout())))?;
        let screen = Self { terminal, wakes, waker: sender.clone() };
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report_panic(panic);
        }));
        take_over()?;
        listen(signals, sender);
        Ok(screen)
    }

    /// For another thread, to make [`Screen::input`] return.
    pub fn bell(&self) -> impl Fn() + Sync + use<> {
        let waker = self.waker.clone();
        // A screen that has closed needs no news.
        move || drop(waker.send(Wake::Bell))
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }

    pub fn input(&mut self) -> io::Result<Input> {
        let is_control = |key: &KeyEvent, letter| {
            key.code == KeyCode::Char(letter) && key.modifiers == KeyModifiers::CONTROL
        };
        match self.wakes.recv().map_err(io::Error::other)? {
            Wake::Bell => Ok(Input::Redraw),
            Wake::Signal(SIGTSTP) => self.suspend(),
            Wake::Signal(SIGCONT) => self.resume(),
            Wake::Signal(signal) => Ok(Input::Stop(signal as u8)),
            Wake::Terminal(event) => match event? {
                Event::Key(key) if is_control(&key, 'z') => self.suspend(),
                Event::Key(key) if is_control(&key, 'l') => self.resume(),
                Event::Key(key) if key.kind != KeyEventKind::Release => Ok(Input::Key(key)),
                _ => Ok(Input::Redraw),
            },
        }
    }

    fn suspend(&mut self) -> io::Result<Input> {
        give_back();
        signal_hook::low_level::emulate_default_handler(SIGTSTP)?;
        self.resume()
    }

    /// Whoever had the terminal meanwhile may have changed its modes and its contents.
    fn resume(&mut self) -> io::Result<Input> {
        terminal::disable_raw_mode()?;
        take_over()?;
        let size = self.terminal.size()?;
        self.terminal.resize(size.into())?;
        Ok(Input::Redraw)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Otherwise the terminal's own drop tries again, and complains on a stderr that is gone too.
        if self.terminal.show_cursor().is_err() {
            std::process::exit(128 + SIGHUP);
        }
        give_back();
    }
}

/// Keys and signals each get a thread, so that a signal is heard while a read is stuck.
fn listen(mut signals: Signals, sender: Sender<Wake>) {
    let keys = sender.clone();
    std::thread::spawn(move || {
        loop {
            let event = event::read();
            let failed = event.is_err();
            if keys.send(Wake::Terminal(event)).is_err() || failed {
                break;
            }
        }
    });
    std::thread::spawn(move || {
        signals.forever().try_for_each(|signal| sender.send(Wake::Signal(signal)))
    });
}

fn take_over() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)
}

/// A terminal that has hung up cannot be restored, and need not be.
fn give_back() {
    let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
    let _ = terminal::disable_raw_mode();
}
