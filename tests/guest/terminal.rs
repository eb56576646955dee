//! `spe-agent top` as a user meets it: a job of a shell, on a pty, seen through a terminal emulator.

use std::{
    fs::{self, OpenOptions},
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    process::{Child, Command},
    thread,
    time::Duration,
};

use nix::{
    fcntl::OFlag,
    pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt},
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    agent::succeed,
    running::{repeat_until, wait_until},
};

/// Each time that the job ends or stops, it says how, and then waits for a line to continue it.
const SHELL: &str = r#"set -m; modes=$(stty -g); echo 'before top'
    check() { status=$?; [ "$(stty -g)" = "$modes" ] && echo "status $status, modes restored"; read _; }
    eval "$0"; check; fg; check"#;

pub struct Terminal {
    /// Nothing once it has hung up.
    master: Option<PtyMaster>,
    path: String,
    emulator: vt100::Parser,
    shell: Child,
}

impl Terminal {
    pub fn run(line: &str, columns: u16, rows: u16) -> Self {
        succeed(
            "[ -e /dev/pts/ptmx ] || { mkdir -p /dev/pts && mount -t devpts devpts /dev/pts; }",
        );
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let master = posix_openpt(flags).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let path = ptsname_r(&master).unwrap();
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits());
        let [input, output, errors] = [(); 3].map(|()| options.open(&path).unwrap());
        succeed(&format!("stty -F {path} cols {columns} rows {rows}"));
        let mut command = Command::new("setsid");
        command.args(["-c", "sh", "-c", SHELL, line]).env("TERM", "xterm-256color");
        let shell = command.stdin(input).stdout(output).stderr(errors).spawn().unwrap();
        let emulator = vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0);
        Self { master: Some(master), path, emulator, shell }
    }

    pub fn resize(&mut self, columns: u16, rows: u16) {
        self.emulator.set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        succeed(&format!("stty -F {} cols {columns} rows {rows}", self.path));
    }

    pub fn press(&mut self, keys: &str) {
        self.master.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn agent_pid(&self) -> u32 {
        self.jobs()[0]
    }

    fn jobs(&self) -> Vec<u32> {
        let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.shell.id()));
        children.unwrap_or_default().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    }

    pub fn hang_up(&mut self) {
        self.master = None;
    }

    pub fn screen(&mut self) -> &vt100::Screen {
        let mut bytes = Vec::new();
        // It ends with an error when there is nothing more to read.
        _ = self.master.as_mut().unwrap().read_to_end(&mut bytes);
        self.emulator.process(&bytes);
        self.emulator.screen()
    }

    pub fn text(&mut self) -> String {
        let rows = self.screen().rows(0, u16::MAX);
        rows.map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    /// Repeats `work` until the screen is as wanted, and gives that screen.
    #[track_caller]
    pub fn work_until(&mut self, mut work: impl FnMut(), wanted: impl Fn(&str) -> bool) -> String {
        let step = || {
            work();
            thread::sleep(Duration::from_millis(20));
        };
        let mut text = String::new();
        repeat_until("a screen", step, || {
            text = self.whole_frame();
            let is_done = wanted(&text);
            assert!(is_done || !text.contains("modes restored"), "top has ended");
            is_done
        });
        text
    }

    /// A frame comes in pieces, so the screen is read until it stays the same.
    fn whole_frame(&mut self) -> String {
        let mut text = self.text();
        loop {
            thread::sleep(Duration::from_millis(5));
            let later = self.text();
            if later == std::mem::replace(&mut text, later.clone()) {
                return text;
            }
        }
    }

    #[track_caller]
    pub fn wait_for(&mut self, words: &str) -> String {
        self.work_until(|| (), |screen| screen.contains(words))
    }

    /// Waits until the shell has the terminal again, as it was, and no probe is left.
    #[track_caller]
    pub fn expect_shell(&mut self, status: u8) -> String {
        let words = format!("status {status}, modes restored");
        wait_until(&words, || self.text().contains(&words));
        assert!(!self.screen().alternate_screen() && !self.screen().hide_cursor());
        let text = self.text();
        assert!(text.starts_with("before top\n") && !text.contains("q quit"));
        wait_until("the probes to go", || !has_probes());
        text
    }

    #[track_caller]
    pub fn quit(mut self) {
        wait_until("probes", has_probes);
        self.press("q");
        self.expect_shell(0);
    }
}

/// A failed test shows its last screen, and must not leave its probes to the next.
impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() && self.master.is_some() {
            println!("{}", self.text());
        }
        for process in self.jobs() {
            _ = kill(Pid::from_raw(process.cast_signed()), Signal::SIGKILL);
        }
        _ = self.shell.kill();
        _ = self.shell.wait();
    }
}

pub fn has_probes() -> bool {
    libbpf_rs::query::ProgInfoIter::default()
        .any(|info| info.name.to_string_lossy().starts_with("spe_"))
}

/// The words after the label in a program's row.
pub fn row(screen: &str, id: u32) -> Vec<&str> {
    let rest = screen
        .lines()
        .take_while(|line| !line.starts_with("note: "))
        .find_map(|line| line.split_once(&format!("prog {id})")));
    rest.map(|(_, rest)| rest.split_whitespace().collect()).unwrap_or_default()
}

/// A figure of the screen, if it is known.
pub fn number(word: &str) -> Option<f64> {
    let digits = word.trim_start_matches('~').trim_end_matches('%');
    digits.replace('k', "e3").replace('M', "e6").replace('G', "e9").parse().ok()
}
