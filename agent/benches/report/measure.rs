//! Wall time and peak heap of other programs.

use std::{
    fs::File,
    io,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

/// The commands take turns, so that a slow spell of the machine slows them all.
pub fn median_times(commands: &mut [Command], runs: usize) -> Vec<Duration> {
    let mut times = vec![Vec::new(); commands.len()];
    for _ in 0..runs {
        for (command, times) in commands.iter_mut().zip(&mut times) {
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            let started = Instant::now();
            let status = command.status().unwrap();
            times.push(started.elapsed());
            assert!(status.success(), "{command:?}: {status}");
        }
    }
    times.into_iter().map(|mut times| *times.select_nth_unstable(runs / 2).1).collect()
}

/// The most bytes that `malloc` had handed out at once, by glibc's own profiler. The resident size
/// would not do, because it counts the mapped recording.
pub fn peak_heap(mut command: Command, piped: Option<&Path>) -> u64 {
    command.env("LD_PRELOAD", "libmemusage.so");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        if let Some(path) = piped {
            scope.spawn(move || io::copy(&mut File::open(path).unwrap(), &mut pipe).unwrap());
        }
        child.wait_with_output().unwrap()
    });
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {messages}");
    let peak = messages.split_once("heap peak: ").and_then(|(_, rest)| rest.split_once(','));
    let peak = peak.and_then(|(bytes, _)| bytes.parse().ok()).filter(|&bytes| bytes > 0);
    peak.unwrap_or_else(|| panic!("libmemusage.so saw no heap: {messages}"))
}
