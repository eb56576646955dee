//! Both containers, finished and not.

use std::process::Command;

use super::*;
use crate::{
    base::{Address, Ticks},
    perfdata::MapRecord,
    symbol::BuildId,
};

const BUILD_ID: [u8; 20] = [0xab; 20];

/// A process with 3 loads on one CPU and 5 on the other, and a BPF function and map.
fn fill(writer: &mut Writer) {
    let server = code(task(7, 7), 0x40_0000..0x50_0000, "/srv/server");
    let kernel = Address(0xffff_8000_0000_0000)..Address(0xffff_8000_0000_0100);
    let map = Address(0xffff_0000_0000_0000)..Address(0xffff_0000_0000_4000);
    write(
        writer,
        &[
            records::name(task(7, 7), b"a-name-of-more-than-15", true),
            Mmap2 { build_id: BuildId::new(&BUILD_ID), ..server }.record().at(Time(50)),
            records::bpf_symbol(&kernel, "bpf_prog_0123456789abcdef_lb"),
            records::bpf_map(&map, "flows"),
        ],
    );
    writer.aux(Cpu(0), 0, &loads(100..103));
    writer.aux(Cpu(1), 0, &loads(100..105));
    writer.end_round().unwrap();
}

#[track_caller]
fn assert_filled(Read { header, sideband, spe, .. }: &Read) {
    assert_eq!(*spe, [(Cpu(0), loads(100..103)), (Cpu(1), loads(100..105))]);
    assert_eq!(header.conversion().unwrap().time(Ticks(100)), Time(200));
    assert_eq!(header.model_of(Some(Cpu(0))), Some(N1));
    let [named, mapped, (_, Sideband::Ksymbol { name, .. }), (_, Sideband::KernelMmap(map))] =
        &sideband[..]
    else {
        panic!("{sideband:?}");
    };
    let comm = (*b"a-name-of-more-").into();
    assert_eq!(named.1, Sideband::Comm { task: task(7, 7), name: comm, by_exec: true });
    let server = MapRecord {
        range: Address(0x40_0000)..Address(0x50_0000),
        file_offset: 0x1000,
        name: (*b"/srv/server").into(),
        build_id: BuildId::new(&BUILD_ID),
        inode: None,
        is_data: false,
        protection: nix::libc::PROT_READ | nix::libc::PROT_EXEC,
        flags: nix::libc::MAP_PRIVATE,
    };
    assert_eq!(*mapped, (Time(50), Sideband::Mmap(task(7, 7), server.into())));
    assert_eq!(
        (&**name, &*map.name),
        (&b"bpf_prog_0123456789abcdef_lb"[..], &b"bpf_map:flows"[..])
    );
}

fn finished(is_pipe: bool, models: [Midr; 2]) -> tempfile::TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let mut writer = writer(&path, is_pipe, models);
    fill(&mut writer);
    writer.finish().unwrap();
    assert_eq!(writer.size(), fs::metadata(&path).unwrap().len());
    path
}

#[test]
fn files_and_pipes_are_read_back() {
    for (is_pipe, second) in [(false, N1), (false, V2), (true, N1), (true, V2)] {
        let read = read(&finished(is_pipe, [N1, second]));
        assert_filled(&read);
        assert_eq!(read.trouble.warnings, [""; 0]);
        assert_eq!(read.header.model_of(Some(Cpu(1))), Some(second));
        assert_eq!(read.header.events.names(), ["arm_spe_0//", "dummy:u"]);
        assert_eq!(read.header.command_line.as_ref().unwrap(), &["spe-agent", "record"]);
        let listed = read.header.build_id_of(b"/srv/server").cloned();
        assert_eq!(listed, BuildId::new(&BUILD_ID).filter(|_| !is_pipe));
    }
}

#[test]
fn a_file_that_was_never_finished_has_its_model_and_build_ids() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fill(&mut writer(file.path(), false, [N1, N1]));
    let read = read(file.path());
    assert_filled(&read);
    assert!(read.trouble.warnings[0].contains("killed"));
}

#[test]
fn a_round_that_was_not_ended_is_cut_off() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = writer(file.path(), false, [N1, N1]);
    fill(&mut writer);
    writer.aux(Cpu(0), 192, &loads(200..10_000));
    writer.finish().unwrap();
    let read = read(file.path());
    assert_filled(&read);
    assert_eq!(read.trouble.warnings, [""; 0]);
}

#[test]
fn a_path_with_two_builds_is_listed_with_neither() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = writer(file.path(), false, [N1, N1]);
    fill(&mut writer);
    write(&mut writer, &[code(task(8, 8), 0x1000..0x2000, "/srv/server").record()]);
    writer.end_round().unwrap();
    writer.finish().unwrap();
    assert_eq!(read(file.path()).header.build_id_of(b"/srv/server"), None);
}

#[test]
fn perf_finds_every_sample_whatever_the_models() {
    if recording::installed("perf").is_none() {
        return;
    }
    for (is_pipe, second) in [(false, N1), (false, V2), (true, N1), (true, V2)] {
        let path = finished(is_pipe, [N1, second]);
        // perf 6.1 seeks in its standard input if it can, and so loses its place.
        let input = if is_pipe { "cat $0 | perf script -i -" } else { "perf script -i $0" };
        let line = format!("{input} --itrace=M -F comm,tid,cpu,ip,dso");
        let output = Command::new("sh").args(["-c", &line]).arg(&path).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        let count = |cpu| {
            let expected = ["a-name-of-more-", "7", cpu, "400010", "(/srv/server)"];
            text.lines().filter(|line| line.split_whitespace().eq(expected)).count()
        };
        assert_eq!(["[000]", "[001]"].map(count), [3, 5], "{is_pipe}, {second}: {output:?}");
    }
}
