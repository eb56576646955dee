//! What `-o` may replace, and an input that changes while it is read.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::symlink,
    process::{Command, Stdio},
};

use recording::Layout;

use crate::scene::{APP, CODE, Scene, function, shop};

#[test]
fn only_earlier_results_are_replaced() {
    let scene = shop();
    let at = |name: &str| scene.folder.path().join(name);
    let recording = scene.recording.encode(Layout::FILE).bytes;
    fs::write(at("perf.data"), &recording).unwrap();
    fs::hard_link(at("perf.data"), at("hard")).unwrap();
    symlink("perf.data", at("link")).unwrap();
    fs::write(at("raw"), scene.load(0, CODE).encode()).unwrap();
    for (name, words) in [
        ("perf.data", "a recording"),
        ("hard", "holds a recording"),
        ("link", "holds a recording"),
        ("raw", "holds binary data"),
        ("bin/shop", "holds a program"),
        ("kallsyms", "is the input"),
    ] {
        let before = fs::read(at(name)).unwrap();
        let outcome = scene.run(&format!("-o {name}"));
        assert!(outcome.error().contains(words), "{name}: {}", outcome.stderr);
        assert_eq!(fs::read(at(name)).unwrap(), before, "{name}");
    }

    symlink("later", at("dangling")).unwrap();
    for _ in 0..2 {
        scene.run("-o dangling").text();
        assert_eq!(fs::read_to_string(at("later")).unwrap(), scene.run("").text());
    }
}

#[test]
fn a_file_holds_what_its_name_says() {
    let scene = shop();
    for (name, start) in [("a.CSV", "comm,dso,sym,"), ("a.Json", "{"), ("a.htm", "<!DOCTYPE")] {
        scene.run(&format!("-o {name}")).text();
        assert!(fs::read_to_string(scene.folder.path().join(name)).unwrap().starts_with(start));
    }
    for name in ["a.svgz", "a.PNG", "a.pdf", "a.parquet", "a.jsonl", "a.csv.gz", "a.json.zst"] {
        assert!(scene.run(&format!("-o {name}")).error().contains("end the name in .txt or .csv"));
        assert!(!scene.folder.path().join(name).exists());
    }
}

/// A recording whose rows are many times what a pipe holds, at `perf.data`.
fn long_recording() -> Scene {
    let mut scene = Scene::new();
    scene.running(APP, "app", &["main"]);
    for round in 0..200 {
        let loads: Vec<_> = (0..1000).map(|nth| (1000 * round + nth, function(CODE, 0))).collect();
        scene.loads_of(APP, 0, &loads);
        scene.recording.end_round();
    }
    let bytes = scene.recording.encode(Layout::FILE).bytes;
    fs::write(scene.folder.path().join("perf.data"), bytes).unwrap();
    scene
}

fn agent(scene: &Scene, subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spe-agent"));
    command.arg(subcommand).current_dir(scene.folder.path()).stderr(Stdio::piped());
    command
}

#[test]
fn the_standard_output_may_not_be_the_input() {
    let scene = long_recording();
    for subcommand in ["report", "export", "dump"] {
        let input = File::options().append(true).open(scene.folder.path().join("perf.data"));
        let output = agent(&scene, subcommand).stdout(input.unwrap()).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("is the input"), "{subcommand}");
    }
}

#[test]
fn a_recording_may_grow_while_it_is_read_but_not_shrink_or_change() {
    let scene = long_recording();
    let path = scene.folder.path().join("perf.data");
    let whole = fs::read(&path).unwrap();
    let size = whole.len() as u64;
    for (subcommand, sizes, is_refused) in [
        ("dump", &[0][..], true),
        ("export", &[size / 2], true),
        ("export", &[size - 1], true),
        ("export", &[size / 2, size], true),
        ("export", &[size + 100], false),
    ] {
        fs::write(&path, &whole).unwrap();
        let mut child = agent(&scene, subcommand).stdout(Stdio::piped()).spawn().unwrap();
        // It has begun, and cannot get far until more is read.
        let mut rows = child.stdout.take().unwrap();
        rows.read_exact(&mut [0; 4096]).unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        for &size in sizes {
            file.set_len(size).unwrap();
        }
        io::copy(&mut rows, &mut io::sink()).unwrap();
        let output = child.wait_with_output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(is_refused.into()), "{sizes:?}: {stderr}");
        assert_eq!(stderr.contains("perf.data shrank or was written over"), is_refused, "{stderr}");
    }
}
