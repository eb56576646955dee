//! Recordings from other hosts and tools, and in other wrappings.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use recording::{Event, Feature, Layout, Mapping, Recording, Sample, SampleType, Sideband, Task};

use crate::{
    run::{Folder, Via},
    scene::{APP, CODE, Scene, function, ms},
};

const ROWS: [&str; 2] = ["app 1 second", "app 2 first"];

fn sampled() -> Scene {
    let mut scene =
        Scene::of(Recording::new(1, vec![Event::hardware("cycles", 0, SampleType::PER_CPU)]));
    scene.running(APP, "app", &["first", "second"]);
    scene
}

fn add_samples(scene: &mut Scene) {
    for (at, place) in [(1, 0), (2, 1), (3, 0)] {
        scene.recording.sample(&Sample {
            stamp: APP.at(ms(at)),
            pc: function(CODE, place),
            ..Sample::default()
        });
    }
}

fn shell(folder: &Folder, script: &str) -> String {
    let output =
        Command::new("sh").args(["-ec", script]).current_dir(folder.path()).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn rows_of(scene: &Scene, name: &str) -> Vec<String> {
    let report = scene.folder.run_with([name, "--symfs", ".", "--format", "json"], &[]).report();
    assert_eq!(report.warnings(), [""; 0]);
    report.rows("comm,samples,sym")
}

#[test]
fn a_packed_recording_opens_by_its_name_alone_and_a_cut_one_says_so() {
    let mut scene = sampled();
    add_samples(&mut scene);
    for layout in [Layout::FILE, Layout::PIPE] {
        fs::write(scene.folder.path().join("plain"), scene.recording.encode(layout).bytes).unwrap();
        for packer in ["gzip", "xz", "zstd"] {
            shell(&scene.folder, &format!("{packer} < plain > packed; head -c 40 packed > cut"));
            assert_eq!(rows_of(&scene, "packed"), ROWS, "{packer}");
            let cut = scene.folder.run_with(["cut"], &[]).stderr;
            assert!(
                ["cut short", "is empty", "ends at offset"].iter().any(|it| cut.contains(it)),
                "{packer}: {cut}"
            );
        }
    }
}

#[test]
fn simpleperfs_own_records_are_passed_over() {
    let mut scene = sampled();
    let record = |kind: u32, body: &[u8]| {
        [&kind.to_le_bytes()[..], &[0, 0, 8 + body.len() as u8, 0], body].concat()
    };
    // Its table of kernel symbols, and tracing data of 20 bytes after their count.
    scene.recording.raw(record(32_769, &[7; 16]));
    scene.recording.raw(record(66, &[&20u32.to_le_bytes()[..], &[7; 20]].concat()));
    add_samples(&mut scene);
    assert_eq!(scene.report_every_way("").rows("comm,samples,sym"), ROWS);
}

#[test]
fn the_files_of_a_directory_are_one_recording() {
    let mut scene = sampled();
    scene.recording.features.insert(Feature::Directory, 1u64.to_le_bytes().into());
    let (main, folder) =
        (scene.recording.encode(Layout::FILE), scene.folder.path().join("threads"));
    add_samples(&mut scene);
    let whole = scene.recording.encode(Layout::FILE);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("data"), main.bytes).unwrap();
    for (number, record) in whole.records[main.records.len()..].iter().enumerate() {
        fs::write(folder.join(format!("data.{number}")), &whole.bytes[record.clone()]).unwrap();
    }
    fs::write(folder.join("data.3"), "").unwrap();
    assert_eq!(rows_of(&scene, "threads"), ROWS);
    assert!(
        scene.folder.run_with(["threads/data"], &[]).error().contains("name its whole directory")
    );
}

#[test]
fn a_32_bit_kernels_samples_are_the_kernels() {
    const TEXT: u64 = 0xc000_8000;
    let mut scene = sampled();
    scene.recording.describe(Feature::Architecture, "armv7l");
    let in_kernel = |mut record: Vec<u8>| {
        record[4] = 1;
        record
    };
    let mut other = Recording::new(1, scene.recording.events.clone());
    other.synthesize(Task::NONE, &Sideband::Mmap(Mapping::kernel(TEXT..TEXT + 0x2000)));
    other.sample(&Sample { stamp: APP.at(ms(1)), pc: TEXT + 0x1004, ..Sample::default() });
    let other = other.encode(Layout::PIPE);
    other
        .records
        .iter()
        .for_each(|it| scene.recording.raw(in_kernel(other.bytes[it.clone()].into())));
    fs::write(
        scene.folder.path().join("kallsyms"),
        "c0008000 T _text\nc0009000 T schedule\nc000a000 T _etext\n",
    )
    .unwrap();
    assert_eq!(scene.report("").rows("comm,sym"), ["app schedule"]);
}

/// A file with a name, a mapping and three samples, as a big-endian host writes it.
fn big_endian() -> Vec<u8> {
    const SAMPLE_ID_ALL: u64 = 1 << (63 - 18);
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
    let record = |kind: u64, body: Vec<u8>| {
        [words(&[kind << 32 | 2 << 16 | (8 + body.len() as u64)]), body].concat()
    };
    let stamp = |time| words(&[(100 << 32) + 101, time, 3 << 32]);
    let mut data =
        record(3, [words(&[(100 << 32) + 101]), b"app\0\0\0\0\0".into(), stamp(1)].concat());
    data.extend(record(
        1,
        [words(&[(100 << 32) + 101, CODE, 0x3000, 0]), b"/big\0\0\0\0".into(), stamp(2)].concat(),
    ));
    (3..6).for_each(|time| data.extend(record(9, [words(&[CODE + 8]), stamp(time)].concat())));
    // IP, TID, TIME and CPU.
    let attr = words(&[64, 0, 4096, 0x87, 0, SAMPLE_ID_ALL, 0, 0, 0, 0]);
    let (start, size) = (104 + attr.len() as u64, data.len() as u64);
    let header = words(&[
        u64::from_le_bytes(*b"PERFILE2"),
        104,
        80,
        104,
        80,
        start,
        size,
        0,
        0,
        1 << 3,
        0,
        0,
        0,
    ]);
    let host = [words(&[start + size + 16, 12]), 8u32.to_be_bytes().into(), b"mainf\0\0\0".into()];
    [header, attr, data, host.concat()].concat()
}

#[test]
fn a_big_endian_file_reads_as_it_does_for_perf() {
    let folder = Folder::new();
    let report = folder.report(&big_endian(), Via::Path, "--sort comm,pid,tid,cpu,dso");
    assert_eq!(
        (report.rows("comm,pid,tid,cpu,dso,samples"), report.warnings()),
        (vec!["app 100 101 3 big 3".into()], vec![])
    );
    if recording::installed("perf").is_some() {
        let lines = shell(&folder, "perf script -i input -F comm,pid,tid,cpu,ip,dso 2>/dev/null");
        let first: Vec<_> = lines.lines().next().unwrap().split_whitespace().collect();
        assert_eq!(
            (first, lines.lines().count()),
            (vec!["app", "100/101", "[003]", "400008", "(/big)"], 3)
        );
    }
}

#[test]
fn debuginfod_gives_what_is_not_here() {
    let Some(mut server) = recording::installed("debuginfod") else { return };
    let mut scene = Scene::of(sampled().recording);
    let folder = &scene.folder;
    fs::write(folder.path().join("p.c"), "int main(void) { return 0; }").unwrap();
    let id = "11".repeat(20);
    shell(
        folder,
        &format!(
            "mkdir served; gcc -g p.c -Wl,--build-id=0x{id} -o served/p; objcopy -S served/p bare"
        ),
    );
    let main =
        u64::from_str_radix(&shell(folder, "nm served/p | grep ' main$'")[..16], 16).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    server.args(["-F", "-d", ":memory:", "-p", &address.port().to_string(), "served"]);
    let mut server = server
        .current_dir(folder.path())
        .env_remove("DEBUGINFOD_URLS")
        .stderr(Stdio::null())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();

    let mapping = Mapping {
        build_id: Some(recording::BuildId([0x11; 20])),
        ..Mapping::code(CODE..CODE + 0x4000, "/gone/p")
    };
    scene.recording.synthesize(APP, &Sideband::Mmap2(mapping));
    scene.recording.sample(&Sample { stamp: APP.at(ms(1)), pc: CODE + main, ..Sample::default() });
    fs::write(folder.path().join("perf.data"), scene.recording.encode(Layout::FILE).bytes).unwrap();
    let ask = |arguments: &str, round: u32| {
        let servers = format!(
            "DEBUGINFOD_URLS=http://{address} DEBUGINFOD_CACHE_PATH=cache{round} no_proxy='*'"
        );
        shell(folder, &format!("{servers} {} {arguments} || true", env!("CARGO_BIN_EXE_spe-agent")))
    };
    // The server answers only once it has read its folder, and the client remembers a refusal.
    let deadline = Instant::now() + Duration::from_mins(2);
    let is_ready = |round| {
        thread::sleep(Duration::from_millis(100));
        TcpStream::connect(address).is_ok()
            && ask("list functions ./bare:main", round).contains("main")
    };
    let is_listed = (1..=1200).take_while(|_| Instant::now() < deadline).any(is_ready);
    let report = ask("report --sort sym,line", 0);
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(is_listed && report.contains("main") && report.contains("p.c:1"), "{report}");
}
