//! Takes the terminal over, and gives it back on every way out.

use std::{
    env,
    io::{self, IsTerminal},
    mem, panic, process,
    sync::{Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, ensure};
use ratatui::{
    DefaultTerminal, Frame, Terminal,
    backend::CrosstermBackend,
    crossterm::{
        cursor, execute,
        terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen},
    },
};

/// The exit status of any Rust program that panics.
const PANIC_STATUS: i32 = 101;

/// `None` while the shell has the terminal.
static TERMINAL: Mutex<Option<DefaultTerminal>> = Mutex::new(None);

pub fn require_terminal() -> Result<()> {
    let is_dumb = env::var_os("TERM").is_some_and(|kind| kind == "dumb");
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal() && !is_dumb,
        "top needs a terminal; for a pipe or a file, use `spe-agent stat -b 'name:*' -I 1000`"
    );
    let (columns, rows) = terminal::size().context("cannot learn the terminal's size")?;
    ensure!(
        columns > 0 && rows > 0,
        "the terminal does not tell its size; set it, as with `stty cols 80 rows 24`"
    );
    Ok(())
}

/// Makes a panic on any thread restore the terminal, print its message and end the process.
pub fn restore_on_panic() {
    let tell = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        // Held to the end, so that nothing is drawn over the message.
        let _output = io::stdout().lock();
        restore();
        tell(panic);
        process::exit(PANIC_STATUS);
    }));
}

pub fn enter() -> Result<()> {
    let mut held = lock();
    let taken = terminal::enable_raw_mode()
        .and_then(|()| execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All)))
        .and_then(|()| Terminal::new(CrosstermBackend::new(io::stdout())));
    *held = Some(taken.inspect_err(|_| restore()).context("cannot set the terminal up")?);
    Ok(())
}

pub fn leave() {
    let mut held = lock();
    if let Some(mut terminal) = held.take() {
        restore();
        // Its destructor would try again, and panic if the terminal has hung up.
        if terminal.show_cursor().is_err() {
            mem::forget(terminal);
        }
    }
}

/// Does nothing while the shell has the terminal.
pub fn draw(render: impl FnOnce(&mut Frame<'_>)) -> Result<()> {
    let drawn = lock().as_mut().map(|terminal| terminal.draw(render).map(drop));
    drawn.unwrap_or(Ok(())).context("cannot write to the terminal")
}

/// Ignores errors, since a terminal that has hung up has nothing left to restore.
fn restore() {
    _ = terminal::disable_raw_mode();
    _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
}

fn lock() -> MutexGuard<'static, Option<DefaultTerminal>> {
    TERMINAL.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::{process::Command, thread};

    use super::*;

    #[test]
    fn a_panic_on_another_thread_gives_the_screen_back_and_ends_the_process() {
        const IS_CHILD: &str = "SPE_AGENT_TEST_PANICS";
        if env::var_os(IS_CHILD).is_some() {
            restore_on_panic();
            _ = thread::spawn(|| panic!("planted")).join();
            return;
        }
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["top::terminal::tests::a_panic", "--nocapture"]).env(IS_CHILD, "1");
        let output = child.output().unwrap();
        assert_eq!(output.status.code(), Some(PANIC_STATUS));
        assert!(output.stdout.ends_with(b"\x1b[?1049l\x1b[?25h"), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains("planted"));
    }
}
