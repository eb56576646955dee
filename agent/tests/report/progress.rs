//! Long work shows its progress on a terminal, and nowhere else.

use std::{
    fs::{self, File},
    io::Write,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use recording::{Layout, Ring};

use crate::scene::shop;

/// Two runs are fed in step for as long as it takes the one with a terminal to show a bar.
#[test]
fn only_a_terminal_gets_a_bar() {
    let mut scene = shop();
    scene.recording.payload(Ring::Cpu(0), vec![0; 1 << 18]);
    let stream = scene.recording.encode(Layout::PIPE);
    let padding = &stream.bytes[stream.records.last().unwrap().clone()];
    let [fifo, screen] = ["fifo", "screen"].map(|name| scene.folder.path().join(name));
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());

    let mut plain = scene.folder.command();
    plain.args(["-i", "-", "--sort", "comm"]).env("TERM", "xterm");
    plain.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut plain = plain.spawn().unwrap();
    let mut terminal = Command::new("script");
    terminal.args(["--quiet", "--return", "--command"]);
    terminal.args([r#""$AGENT" report -i - --sort comm < fifo > report"#, "/dev/null"]);
    terminal.env("AGENT", env!("CARGO_BIN_EXE_spe-agent")).env("TERM", "xterm");
    terminal.env("SHELL", "/bin/sh").current_dir(scene.folder.path());
    terminal.stdin(Stdio::piped()).stdout(File::create(&screen).unwrap());
    let mut terminal = terminal.spawn().unwrap();

    let mut pipes: [Box<dyn Write>; 2] =
        [Box::new(plain.stdin.take().unwrap()), Box::new(File::create(fifo).unwrap())];
    let mut feed = |bytes| pipes.iter_mut().for_each(|pipe| pipe.write_all(bytes).unwrap());
    feed(&stream.bytes);
    let has_bar = (0..2000).any(|_| {
        feed(padding);
        thread::sleep(Duration::from_millis(10));
        String::from_utf8_lossy(&fs::read(&screen).unwrap()).contains("reading")
    });
    drop(pipes);
    let plain = plain.wait_with_output().unwrap();
    assert!(terminal.wait().unwrap().success() && has_bar);
    assert_eq!(String::from_utf8_lossy(&plain.stderr), "");
    assert_eq!(plain.stdout, fs::read(scene.folder.path().join("report")).unwrap());
}
