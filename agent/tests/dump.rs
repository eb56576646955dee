//! `dump`, against lines worked out from real packets and against the host's perf.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use recording::{Clock, Layout, Metadata, Operation, Record, Recording, Ring, captures};
use tempfile::NamedTempFile;

const DESCRIPTION_COLUMN: usize = 62;

fn saved(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

/// A `perf.data` file with one payload, which starts at a multiple of 16.
fn wrapped(payload: &[u8]) -> NamedTempFile {
    let mut recording = Recording::of_spe(1, Some(Clock::TYPICAL), Metadata::V1);
    loop {
        let mut filled = recording.clone();
        filled.payload(Ring::Cpu(0), payload.to_vec());
        let encoded = filled.encode(Layout::FILE);
        // perf measures alignment from the start of the file.
        if encoded.payloads[0].start.is_multiple_of(16) {
            return saved(&encoded.bytes);
        }
        recording.end_round();
    }
}

fn command(input: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spe-agent"));
    command.args(["dump", "-i"]).arg(input);
    command
}

fn lines_of(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect()
}

/// Our lines about SPE data, each beside perf's. Nothing if there is no perf.
fn beside_perf(input: &Path) -> Option<Vec<(String, String)>> {
    let mut perf = recording::installed("perf")?;
    let is_packet = |line: &String| line.starts_with(".  ") && line.find(':') == Some(11);
    let is_ours = |line: &String| is_packet(line) || line.starts_with(". ... ARM SPE");
    let mut perfs = lines_of(perf.args(["report", "-D", "-f", "-i"]).arg(input));
    let mut ours = lines_of(&mut command(input));
    perfs.retain(is_ours);
    ours.retain(is_ours);
    assert!(ours.len() > 1 && ours.len() == perfs.len(), "{} and {}", ours.len(), perfs.len());
    Some(ours.into_iter().zip(perfs).collect())
}

/// Whether perf's description is ours without labels that came after perf 6.1.
fn is_older_wording(ours: &str, perfs: &str) -> bool {
    let newer = match ours.split(' ').next().unwrap() {
        "SME-OTHER" => return perfs == "OTHER INSN-OTHER",
        "PBT" => return perfs.starts_with("ADDR 0x") && perfs.ends_with(" (4)"),
        "EV" => "TXN L2D-ACCESS L2D-MISS HITM LFB SNOOPED STREAMING-SVE SMCU IMPDEF",
        "OTHER" => "ASE FP",
        "LD" | "ST" => "MTE-TAG MEMCPY MEMSET GCS COMM",
        "B" => "IND GCS CR-BL CR-RET CR-NON-BL-RET",
        _ => return false,
    };
    let is_newer = |word: &str| newer.split(' ').any(|new| word.split(':').next() == Some(new));
    let is_known = |word: &&str| perfs.split(' ').any(|old| old == *word) || !is_newer(word);
    ours.split(' ').filter(is_known).eq(perfs.split(' '))
}

#[test]
fn packets_have_their_known_descriptions() {
    let packets = [
        ("b0 5c 8b 8c 86 c2 c0 ff c0", "PC 0xffc0c2868c8b5c el2 ns=1"),
        ("b2 28 6b 09 03 37 0e ff 00", "VA 0xff0e3703096b28"),
        ("b3 e8 09 8a d8 0b 08 00 80", "PA 0x80bd88a09e8 ns=1 ch=0 pat=0"),
        ("65 80 5f 00 00", "CONTEXT 0x5f80 el2"),
        ("49 16", "LD AT AR"),
        ("52 1e 03", "EV RETIRED L1D-ACCESS L1D-REFILL TLB-ACCESS LLC-ACCESS LLC-REFILL"),
        ("98 f5 01", "LAT 501 TOT"),
        ("43 08", "DATA-SOURCE 8"),
        ("00 00 00", "PAD"),
        ("71 6c f8 a5 83 00 0c 00 00", "TS 13196348225644"),
        // What perf 6.1 cannot name.
        ("b4 00 10 40 00 00 00 00 80", "PBT 0x401000 el0 ns=1"),
        ("48 06", "OTHER ASE FP INSN-OTHER"),
        ("48 9e", "SME-OTHER ETS 1024 FP"),
        ("49 15", "ST MTE-TAG"),
        ("49 20", "LD MEMCPY"),
        ("49 25", "ST MEMSET"),
        ("49 44", "LD GCS COMM"),
        ("4a 0e", "B IND GCS CR-BL"),
        ("4a 12", "B IND CR-RET"),
        ("4a 19", "B COND CR-NON-BL-RET"),
        ("62 00 00 39 00", "EV TXN L2D-ACCESS L2D-MISS HITM"),
        ("62 00 90 c0 03", "EV LFB SNOOPED STREAMING-SVE SMCU IMPDEF:12,15"),
        ("01", "END"),
        ("ff", "Bad packet!"),
    ];
    let (mut bytes, mut expected) = (Vec::new(), Vec::new());
    for (hex, description) in packets {
        expected.push(format!(".  {:08x}:  {hex:47} {description}", bytes.len()));
        bytes.extend(hex.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()));
    }
    expected.insert(0, format!(". ... ARM SPE data: size {:#x} bytes", bytes.len()));
    assert_eq!(lines_of(command(saved(&bytes).path()).arg("--raw")), expected);
}

#[test]
fn real_captures_are_printed_as_by_perf() {
    let Some(whole) = captures::path("bc-n1.perf.data") else { return };
    let raw =
        ["wperf-end", "wperf-ts", "quipper-2rec", "hiperf-4rec", "hiperf-29rec", "hiperf-damaged"]
            .map(|name| wrapped(&captures::read(&format!("{name}.spe")).unwrap()));
    for input in raw.iter().map(NamedTempFile::path).chain([&*whole]) {
        for (ours, perfs) in beside_perf(input).into_iter().flatten() {
            assert_eq!(ours, perfs);
        }
    }
}

#[test]
fn every_header_and_operation_and_noise_are_printed_as_by_perf() {
    let bytes = || 0..=u8::MAX;
    let operations = (0x48..=0x4b).flat_map(|header| bytes().flat_map(move |it| [header, it]));
    let events = (0..64).flat_map(|bit| [&[0x72], &(1_u64 << bit).to_le_bytes()[..]].concat());
    let extended = (0x20..=0x23).flat_map(|first| bytes().map(move |second| [first, second]));
    let headers = (bytes().map(|header| [header, 0x12]).chain(extended))
        .flat_map(|header| [&header[..], &[0x81; 9], &[0; 6]].concat());
    let mut noise = vec![0; 100_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let all = operations.chain(events).chain(headers).chain(noise).collect();
    let cut_off = [vec![0, 0, 0, 0, 0xb0, 0x49, 0, 0x71], vec![1, 1, 0x23, 0, 1, 1, 0x20, 0x98]];

    for payload in cut_off.into_iter().chain([all]) {
        let lines = beside_perf(wrapped(&payload).path()).into_iter().flatten();
        for (ours, perfs) in lines.filter(|(ours, perfs)| ours != perfs) {
            let [ours, perfs] = [&ours, &perfs].map(|line| line.split_at(DESCRIPTION_COLUMN));
            assert!(ours.0 == perfs.0 && is_older_wording(ours.1, perfs.1), "{ours:?} {perfs:?}");
        }
    }
}

/// 1.3 MB, which is read in several pieces. Runs of padding lie across every multiple of 16.
fn long_payload() -> Vec<u8> {
    let record = Record::new(0x40_1000, Operation::Store).encode();
    [&record[..], &[0; 23]].concat().repeat(15_000)
}

#[test]
fn a_long_payload_shows_no_seams() {
    for (ours, perfs) in beside_perf(wrapped(&long_payload()).path()).into_iter().flatten() {
        assert_eq!(ours, perfs);
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let input = wrapped(&long_payload());
    let mut dump =
        command(input.path()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(dump.stdout.take().unwrap()).lines().next().is_some());
    let output = dump.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}
