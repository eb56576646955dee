//! Ctrl-C reaches the recorder and the reader of its pipe at once.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdin, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use recording::{Layout, Mode, RECORD_BYTES, Ring};

use crate::scene::Scene;

/// Several times what a pipe holds, so the program is reading when all has been written.
const RECORDS: usize = (1 << 20) / RECORD_BYTES;

fn interrupt(child: &Child) {
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
}

/// The pipe is still open.
fn interrupted_once(scene: &mut Scene) -> (Child, ChildStdin) {
    scene.anonymous_loads(Ring::Cpu(0), &vec![10; RECORDS]);
    let stream = scene.recording.encode(Layout { mode: Mode::Pipe, ..Layout::FILE });
    let mut command = scene.folder.command();
    command.args(["-i", "-", "--sort", "mem"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    pipe.write_all(&stream.bytes).unwrap();
    interrupt(&child);
    let note = BufReader::new(child.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(note.contains("interrupt again"), "{note}");
    (child, pipe)
}

#[test]
fn the_first_leaves_the_end_to_the_recorder() {
    let mut scene = Scene::new();
    let (child, pipe) = interrupted_once(&mut scene);
    drop(pipe);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    assert!(output.stdout.starts_with(b"the standard input: 16,384 SPE records"));
}

#[test]
fn the_second_quits() {
    let mut scene = Scene::new();
    let (mut child, _pipe) = interrupted_once(&mut scene);
    interrupt(&child);
    assert_eq!(child.wait().unwrap().code(), Some(130));
}
