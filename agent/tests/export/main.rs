//! `export`, on planted records and real captures, read back by `duckdb` and compared with perf.

mod lab;

use std::{
    fs,
    os::unix::fs::{FileTypeExt, PermissionsExt, symlink},
    path::Path,
    process::Command,
    thread,
};

use lab::{CODE, Lab, TASK, stdout};
use recording::{Clock, Metadata, Operation, Record, Recording, Ring};
use serde_json::{Value, json};

const HEADER: &str = "time,cpu,pid,tid,comm,event,period,pc,dso,sym,sym_offset,sym_unknown,\
    operation,details,mem,tlb,total_latency,issue_latency,translation_latency,daddr,paddr,\
    data_source,branch_target,previous_branch_target,event_bits,event_names,ticks,symoff,addr";

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().display().to_string()).collect();
    names.sort();
    names
}

#[test]
fn records_have_their_planted_values() {
    let expected = [
        HEADER,
        "4000,3,70,70,app,arm_spe,,0x400008,app,main,8,,load,GP-REG,l2,miss,10,2,1,\
         0xffff000000001001,0x2001,0x8,,,0x3e,\
         RETIRED L1D-ACCESS L1D-REFILL TLB-ACCESS TLB-REFILL,500000100,main+0x8,0x11008",
        "8000,3,70,70,app,arm_spe,,0x400040,app,\"'=a,\"\"b\"\"\",0,,branch,IND,,,10,2,,\
         ,,,0x400044,,0x82,RETIRED MISPRED,500000200,\"'=a,\"\"b\"\"+0x0\",0x11040",
    ];
    assert_eq!(Lab::of_spe("app").export(""), expected.join("\r\n") + "\r\n");
}

#[test]
fn samples_leave_spe_columns_empty_and_say_why_a_symbol_is_unknown() {
    let csv = Lab::of_samples().export("");
    let rows: Vec<_> = csv.lines().skip(1).collect();
    let rest = ",".repeat(15);
    assert_eq!(
        rows[0],
        format!("50,2,70,70,app,cycles,900,0x400004,app,main,4,{rest},main+0x4,0x11004")
    );
    assert_eq!(rows[1..], [format!("60,2,70,70,app,cycles,900,0x1234,,,,unmapped{rest},,")]);
}

#[test]
fn json_has_the_same_columns_and_null_for_the_unknown() {
    let text = Lab::of_spe("app").export("--format json --symbol main");
    let keys = text
        .split("\":")
        .filter(|it| !it.ends_with("}\n"))
        .filter_map(|before| Some(before.rsplit_once('"')?.1));
    assert_eq!(keys.collect::<Vec<_>>().join(","), HEADER);
    let row: Value = text.parse().unwrap();
    assert_eq!(
        json!([row["time"], row["daddr"], row["mem"], row["period"], row["branch_target"]]),
        json!([4000, "0xffff000000001001", "l2", null, null])
    );
}

#[test]
fn names_stay_text() {
    let name = "@\x1b[2J\u{9b}\u{202e}\n";
    let lab = Lab::of_spe(name);
    assert!(lab.export("").contains(r",'@\u{1b}[2J\u{9b}\u{202e}\n,"));
    let (lines, document) = (lab.export("--format json"), lab.export("--format perf-json"));
    assert!(
        lines.is_ascii() && document.is_ascii() && !(lines.clone() + &document).contains('\x1b')
    );
    assert_eq!(lines.lines().next().unwrap().parse::<Value>().unwrap()["comm"], name);
    assert_eq!(document.parse::<Value>().unwrap()["samples"][0]["comm"], name);
}

#[test]
fn duckdb_reads_the_known_counts_of_a_real_capture() {
    let Some(lab) = Lab::of_capture("bc-n1.perf.data") else { return };
    let counts = [
        ("true", 66_401),
        ("operation = 'load'", 30_546),
        ("operation = 'store'", 8_913),
        ("operation = 'branch'", 26_942),
        ("mem = 'l1'", 30_484),
        ("mem = 'l2'", 42),
        ("mem = 'llc'", 10),
        ("mem = 'peer'", 3),
        ("mem = 'dram'", 7),
        ("tlb = 'miss'", 5),
        ("event_names like '%L1D-REFILL%'", 62),
        ("event_bits::ubigint & 128 != 0", 222),
        ("daddr is null", 26_942),
        ("ticks = 13196304034488 and pc::ubigint = '0xffffc0c28673d1c0'::ubigint", 1),
    ];
    let terms = counts.map(|(condition, _)| format!("count_if({condition})")).join(", ");
    for file in ["out.csv", "out.jsonl", "out.parquet"] {
        lab.export(&format!("-o {file}"));
        let Some(found) = lab.query(&format!("select {terms} from '{file}'")) else { return };
        assert_eq!(found[0], json!(counts.map(|(_, count)| count)), "{file}");
    }
}

#[test]
fn parquet_holds_what_json_does_over_several_row_groups() {
    let mut random = fastrand::Rng::with_seed(1);
    let records = (0..120_000).map(|index| {
        Record::draw(CODE + random.u64(..256), Operation::draw(&mut random), &mut random)
            .of(TASK.tid)
            .at_tick(1 << 30 | index)
    });
    let recording = Recording::of_spe(1, Some(Clock::TYPICAL), Metadata::V1);
    let lab = Lab::new(recording, "é", |recording| recording.records(Ring::Cpu(0), records));
    lab.export("-o out.json");
    lab.export("-o out.parquet");
    let cast = ["pc", "daddr", "paddr", "data_source", "branch_target", "event_bits", "addr"]
        .map(|name| format!("{name}::ubigint as {name}"));
    let Some(found) = lab.query(&format!(
        "select (select count(*) from 'out.parquet'),
                (select count(distinct row_group_id) > 1 from parquet_metadata('out.parquet')),
                (select string_agg(column_name, ',') from (describe 'out.parquet')),
                (select count(*) from (select * replace ({}) from 'out.json' except from 'out.parquet'))",
        cast.join(", ")
    )) else {
        return;
    };
    assert_eq!(found[0], json!([120_000, true, HEADER, 0]));

    lab.export("-o none.parquet --comm nobody");
    assert_eq!(lab.query("select count(*) from 'none.parquet'").unwrap(), json!([[0]]));
}

#[test]
fn perf_json_has_a_sample_for_each_record_and_each_caller() {
    let samples = |lab: Lab, flags| {
        let text = lab.export(&format!("--format perf-json {flags}"));
        text.parse::<Value>().unwrap()["samples"].take()
    };
    let frame = |ip| json!({"ip": ip, "symbol": "main", "dso": "app"});
    assert_eq!(
        samples(Lab::of_spe("app"), "--symbol main"),
        json!([{"timestamp": 4000, "pid": 70, "tid": 70, "cpu": 3, "comm": "app", "callchain": [frame("0x400008")]}])
    );
    assert_eq!(samples(Lab::of_spe("app"), "--comm nobody"), json!([]));
    let chains = samples(Lab::of_samples(), "");
    assert_eq!(chains[0]["callchain"], json!([frame("0x400004"), frame("0x400004")]));
    assert_eq!(chains[1]["callchain"][0], json!({"ip": "0x1234"}));
}

#[test]
fn perf_json_equals_perfs_on_real_captures_but_for_the_order() {
    let sorted = |text: &str| {
        let parts = text.split("\n\t\t{").flat_map(|part| part.split("\n\t\t}"));
        let mut parts: Vec<_> = parts.map(str::to_owned).collect();
        parts.sort();
        parts
    };
    for name in ["perf.data.weight_struct", "perf.data.hybrid_topology"] {
        let Some(lab) = Lab::of_capture(name) else { return };
        let Some(perfs) = lab.converted() else { return };
        assert_eq!(sorted(&lab.export("--format perf-json")), sorted(&perfs), "{name}");
    }
}

#[test]
fn a_failed_run_leaves_every_file_as_it_was() {
    let lab = Lab::of_spe("app");
    let input = fs::read(lab.path("perf.data")).unwrap();
    fs::write(lab.path("old.csv"), "old").unwrap();
    symlink("perf.data", lab.path("link.csv")).unwrap();
    let before = names_in(lab.0.path());
    for (flags, complaint) in [
        ("-o perf.data", "is the input"),
        ("-o link.csv", "is the input"),
        ("-i bin/app -o old.csv", "ELF"),
        ("-o missing/new.csv", "check -o"),
        ("-o new/", "check -o"),
        ("-o bin", "check -o"),
        ("-o /dev/full", "No space"),
        ("-o old.csv --format json", "another format"),
        ("-o new.csv.gz", "compress it afterwards"),
        ("-o bin/app", "holds a program"),
    ] {
        assert!(lab.refusal(flags).contains(complaint), "{flags}: {}", lab.refusal(flags));
    }
    assert_eq!(fs::read(lab.path("perf.data")).unwrap(), input);
    assert_eq!(fs::read(lab.path("old.csv")).unwrap(), b"old");
    assert_eq!(names_in(lab.0.path()), before);
}

#[test]
fn links_modes_and_fifos_survive() {
    let lab = Lab::of_spe("app");
    let (expected, private, fifo) = (lab.export(""), lab.path("private"), lab.path("fifo"));
    fs::write(&private, "old").unwrap();
    fs::set_permissions(&private, fs::Permissions::from_mode(0o600)).unwrap();
    symlink("private", lab.path("link")).unwrap();
    lab.export("-o link");
    assert_eq!(fs::read_to_string(&private).unwrap(), expected);
    assert_eq!(private.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    stdout(Command::new("mkfifo").arg(&fifo).output().unwrap());
    let reader = thread::spawn(move || fs::read_to_string(fifo).unwrap());
    lab.export("-o fifo");
    assert!(lab.path("fifo").metadata().unwrap().file_type().is_fifo());
    assert_eq!(reader.join().unwrap(), expected);
}
