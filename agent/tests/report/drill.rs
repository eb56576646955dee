//! `--sort line` and `--sort data`.

use std::iter::repeat_n;

use recording::{
    BpfProgram, Clock, Level, Mapping, Metadata, Operation, Record, Recording, Ring, Sideband, Task,
};

use crate::{
    captures,
    program::{Program, line_of},
    scene::{APP, KERNEL, OTHER, Scene, function, shop},
};

const HIT: Operation = Operation::load(Level::L1);
const MISS: Operation = Operation::load(Level::Dram);

/// The chase has the fewest samples, and loses 3,000 of 4,000 cycles.
fn with_chase(mut program: Program) -> Program {
    program.plant(APP, 10, program.record("at_next", "nodes", MISS, 300));
    program.plant(APP, 900, program.record("at_sum", "weights", HIT, 4));
    program.plant(APP, 100, program.record("at_sum", "weights", Operation::load(Level::L2), 10));
    program
}

fn chase_line() -> String {
    format!("{} < {}", line_of("HERE(at_next)"), line_of("= next(node)"))
}

#[test]
fn a_pointer_chase_is_the_top_line() {
    let program = with_chase(Program::new());
    let (chase, sum) = (chase_line(), line_of("HERE(at_sum)"));
    let report = program.report("--sort line");
    assert_eq!(
        report.ranked("line,records,lost_cycles,lost_pct"),
        [format!("{chase} 10 3000 75.0"), format!("{sum} 1000 1000 25.0")]
    );
    assert_eq!(report.totals("rows/0/frames/0/function,rows/0/frames/1/function"), "next chase");
    assert!(
        report.stderr.contains("no build id vouches for the names in app"),
        "{}",
        report.stderr
    );
    assert_eq!(program.report("--sort srcline --rank samples").ranked("line"), [sum, chase]);
}

#[test]
fn lines_combine_with_keys_and_filters() {
    let program = with_chase(Program::new());
    let sum = line_of("HERE(at_sum)");
    assert_eq!(
        program.report("--sort sym,line,data,mem -S sum").ranked("sym,line,data,mem,records"),
        [format!("sum {sum} weights [app] l2 100"), format!("sum {sum} weights [app] l1 900")]
    );
    assert_eq!(
        program.report("--sort line -e l1d-miss -I 5").ranked("line,time")[0],
        sum + " 100.01"
    );
}

#[test]
fn lines_of_namesake_files_have_names_of_their_own() {
    let mut program = Program::new();
    program.plant(APP, 2, program.record("at_disk", "nodes", MISS, 300));
    program.plant(APP, 1, program.record("at_net", "nodes", MISS, 300));
    let rows = program.report("--sort line").ranked("line,records");
    assert_eq!(rows, ["util.c:7 2", "net/util.c:7 1"]);
}

#[test]
fn lines_in_text_and_csv() {
    let program = with_chase(Program::new());
    let text = program.run("--sort line,data").text().to_owned();
    let table: Vec<_> = text.lines().skip_while(|line| !line.is_empty()).skip(1).collect();
    assert!(table[0].trim().starts_with("stall"), "{text}");
    // After a quarter of their latency to issue and 6 cycles for a hit, 10 loads take 219 and 100 take 2.
    assert!(table[1].trim().starts_with("91.6%"), "{text}");
    assert!(table[1].ends_with(&format!("{}  nodes [app]", chase_line())), "{text}");

    let csv = program.run("--sort line,data --format csv").text().to_owned();
    let rows: Vec<_> = csv.lines().collect();
    assert!(
        rows[0].contains(",lost_cycles,lost_pct,line_file,line_unknown,data_unknown,stall_cycles,"),
        "{csv}"
    );
    let file = program.scene.folder.path().join("program.c");
    assert!(rows[1].starts_with(&format!("{},nodes [app],10,", chase_line())), "{csv}");
    assert!(
        rows[1]
            .ends_with(&format!(",3000,75,{},,,2190,91.6318,0,2190,0,75.0,1.0,0", file.display())),
        "{csv}"
    );
}

#[test]
fn perf_puts_the_same_counts_on_each_line() {
    let Some(mut perf) = recording::installed("perf") else { return };
    // perf 6.1 finds no records with the newer metadata.
    let scene = Scene::of(Recording::of_spe(4, Some(Clock::TYPICAL), Metadata::V1));
    let program = with_chase(Program::built(scene, "-g").mapped(|_| true));
    let ours = program.report("--sort line").rows("line,records");
    let ours: Vec<_> =
        ours.iter().map(|row| row.replace(&chase_line(), &line_of("HERE(at_next)"))).collect();
    perf.args("script --itrace=i1i -F ip,srcline -i input".split(' '));
    let folder = program.scene.folder.path();
    let lines = captures::lines(perf.current_dir(folder).env("HOME", folder));
    let theirs = ["HERE(at_next)", "HERE(at_sum)"].map(line_of).map(|line| {
        format!(
            "{line} {}",
            lines.iter().filter(|it| it.split_whitespace().next() == Some(&line)).count()
        )
    });
    assert_eq!(ours, theirs);
}

#[test]
fn an_unknown_line_says_why() {
    let mut program = with_chase(Program::built(Scene::new(), "-g0").mapped(|_| true));
    program.plant(OTHER, 1, program.record("at_sum", "weights", HIT, 4));
    let report = program.report("--sort line");
    assert_eq!(
        report.ranked("line,line_unknown,records"),
        ["[unknown] no-debug-info 1010", "[unknown] unmapped 1"]
    );
    assert!(report.stderr.contains("no source line for 1,010 records in app (no-debug-info)"));
    assert!(program.run("--sort line").text().contains("[unknown]  (no-debug-info)"));
}

#[test]
fn each_kind_of_data_has_its_name() {
    let mut program = Program::new();
    let names = [
        ("nodes", "nodes [app]"),
        ("weights", "weights [app]"),
        ("greeting", "greeting [app]"),
        ("right", "counters [app]"),
        ("heap", "[heap]"),
        ("stack", "[stack]"),
        ("anonymous", "[anon]"),
        ("file", "[file program.c]"),
    ];
    for (latency, (data, _)) in (0..=100).rev().step_by(4).zip(names) {
        program.plant(APP, 1, program.record("at_sum", data, MISS, latency));
    }
    assert_eq!(program.report("--sort data").ranked("data"), names.map(|(_, name)| name));
}

#[test]
fn a_child_has_the_data_of_its_parent() {
    let mut program = Program::new();
    program.scene.tell(APP, 1, &Sideband::Fork { child: OTHER });
    program.plant(OTHER, 1, program.record("at_next", "nodes", MISS, 300));
    assert_eq!(program.report("--sort pid,data").ranked("pid,data"), ["200 nodes [app]"]);
}

#[test]
fn unknown_data_says_why() {
    let program = with_chase(Program::built(Scene::new(), "-g").mapped(|it| it.is_executable));
    let report = program.report("--sort data");
    assert_eq!(report.ranked("data,data_unknown,records"), ["[unknown] no-data-mappings 1010"]);
    assert!(report.stderr.contains("perf record -d"), "{}", report.stderr);

    let mut scene = shop();
    scene.recording.synthesize(APP, &Sideband::Mmap2(Mapping::data(0x7000..0x7040, "[heap]")));
    let report = scene.report_every_way("--sort data --pid 100 --rank latency");
    assert_eq!(report.rows("data,records"), ["[heap] 3", "[unknown] 2", "[unknown] 2"]);
    assert_eq!(report.totals("rows/0/data_unknown,rows/0/records"), "unmapped 2");
    assert!(report.stderr.contains("for 2 records (no-address)"), "{}", report.stderr);
}

#[test]
fn a_bpf_program_misses_on_one_of_two_maps() {
    const CODE: u64 = 0xffff_8000_0010_0000;
    const FLOWS: u64 = 0xffff_0000_1000_0000;
    const SETTINGS: u64 = 0xffff_0000_2000_0000;
    let mut scene = Scene::new();
    scene.map_kernel();
    scene.recording.describe_program(&BpfProgram {
        name: "filter",
        code: CODE..CODE + 0x100,
        file: "/src/filter.bpf.c",
        lines: &[(CODE, 20, "if (settings->drop)"), (CODE + 0x40, 31, "\tflow->packets++;")],
    });
    for (start, name) in [(FLOWS, "bpf_map:flows"), (SETTINGS, "bpf_map:settings")] {
        let map = Mapping::data(start..start + 0x1000, name);
        scene.recording.synthesize(Task::NONE, &Sideband::Mmap(map));
    }
    for (count, pc, data_address, operation, latency) in [
        (500, CODE + 0x3c, SETTINGS, HIT, 4),
        (20, CODE + 0x40, FLOWS + 0xff8, MISS, 300),
        (30, function(KERNEL, 1), FLOWS + 0x1000, MISS, 100),
    ] {
        let record = Record { data_address, operation, latency, ..scene.load(10, pc) };
        scene.recording.records(Ring::Cpu(0), repeat_n(record.of(APP.tid), count));
    }
    let report = scene.report_every_way("--sort data,line");
    assert_eq!(
        report.ranked("data,line,records"),
        [
            "map flows filter.bpf.c:31 20",
            "[kernel] [unknown] 30",
            "map settings filter.bpf.c:20 500"
        ]
    );
    assert_eq!(
        report.totals("rows/0/frames/0/text,rows/1/line_unknown"),
        "flow->packets++; no-kernel-image"
    );
}
