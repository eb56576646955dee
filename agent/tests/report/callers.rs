//! `--sort caller`, `--parent`, `--children`, and the formats of stacks.

use std::process::Command;

use recording::{Event, Kind, Mapping, Recording, Sample, SampleType, Sideband};
use serde_json::json;

use crate::{
    browser::Browser,
    captures,
    scene::{APP, CODE, FUNCTION_BYTES, KERNEL, Scene, function, ms, shop},
};

const LOAD_FROM_L1: u64 = 2 | 0xa << 5;
const LOAD_FROM_DRAM: u64 = 2 | 0x82 << 5;
const MAIN: u64 = function(CODE, 0);
const PARSE: u64 = function(CODE, 1);
const RENDER: u64 = function(CODE, 2);
const COPY: u64 = function(CODE, 3);

fn app(functions: &[&str]) -> Scene {
    let fields =
        SampleType::PER_CPU | SampleType::CALLCHAIN | SampleType::DATA_SRC | SampleType::WEIGHT;
    let mut scene = Scene::of(Recording::new(1, vec![Event::hardware("loads", 0, fields)]));
    scene.map_kernel();
    scene.running(APP, "app", functions);
    scene
}

fn plant(
    scene: &mut Scene,
    count: usize,
    pc: u64,
    chain: &[u64],
    (data_source, weight): (u64, u32),
) {
    let (stamp, chain) = (APP.at(ms(1)), chain.to_vec());
    let sample = Sample { stamp, pc, chain, data_source, weight, ..Sample::default() };
    (0..count).for_each(|_| scene.recording.sample(&sample));
}

/// `parse` calls `copy` most often, and `render` gives it what is in no cache.
fn copier() -> Scene {
    let mut scene = app(&["main", "parse", "render", "copy"]);
    let (hit, fault) = ((LOAD_FROM_L1, 4), function(KERNEL, 2));
    plant(&mut scene, 50, COPY, &[COPY, PARSE, MAIN], hit);
    plant(&mut scene, 5, COPY, &[COPY, RENDER, MAIN], (LOAD_FROM_DRAM, 300));
    plant(&mut scene, 3, fault, &[fault, COPY, RENDER, MAIN], (LOAD_FROM_DRAM, 100));
    plant(&mut scene, 2, MAIN, &[MAIN], hit);
    scene
}

#[test]
fn the_caller_that_loses_most_is_first() {
    let report = copier().report_every_way("--sort sym,caller");
    assert_eq!(
        report.ranked("sym,caller,samples,lost_cycles"),
        ["copy render 5 1500", "copy_page copy 3 300", "copy parse 50 0", "main [unknown] 2 0"]
    );
    assert_eq!(report.totals("rows/3/caller_unknown"), "no-caller");
    assert_eq!(
        copier().report("--sort caller -S copy --rank samples").ranked("caller"),
        ["parse", "render"]
    );
}

#[test]
fn a_caller_is_where_the_call_was() {
    let (after_parse, in_kernel) = (CODE + 2 * FUNCTION_BYTES, function(KERNEL, 1));
    for (pc, chain, caller) in [
        // The call was the function's last instruction.
        (COPY, &[COPY, after_parse][..], "parse"),
        // A function's first instruction has faulted.
        (in_kernel, &[in_kernel, after_parse], "render"),
        // The interrupt came late.
        (COPY, &[COPY + 8, PARSE], "parse"),
        (COPY, &[in_kernel, in_kernel, COPY + 8, PARSE], "parse"),
        // The kernel's frames were not asked for.
        (in_kernel, &[COPY, PARSE], "copy"),
        (COPY, &[COPY, COPY, PARSE], "copy"),
    ] {
        let mut scene = app(&["main", "parse", "render", "copy"]);
        plant(&mut scene, 1, pc, chain, (LOAD_FROM_L1, 4));
        assert_eq!(scene.report("--sort caller").ranked("caller"), [caller], "{chain:x?}");
    }
}

#[test]
fn a_parent_keeps_what_ran_below_it_as_in_perf() {
    let scene = copier();
    for (parent, expected) in [
        ("^rend", &["copy 5", "copy_page 3"][..]),
        ("pars|page$", &["copy 50", "copy_page 3"]),
        ("^main$", &["copy 55", "copy_page 3", "main 2"]),
    ] {
        let report = scene.report_every_way(&format!("--sort sym --parent {parent}"));
        assert_eq!(report.rows("sym,samples"), expected);
        assert_eq!(report.count("samples") + report.count("filtered_out"), 60);
        assert_eq!(
            scene.report(&format!("--sort mem -x -p {parent}"))["samples"],
            report["samples"]
        );

        let Some(mut perf) = recording::installed("perf") else { continue };
        let flags = "report --stdio -q -n -x --no-children -g none --symfs . --kallsyms kallsyms -i input -s sym -p";
        let folder = scene.folder.path();
        perf.args(flags.split(' ')).arg(parent).current_dir(folder).env("HOME", folder);
        let lines = captures::lines(&mut perf);
        let counts =
            lines.iter().filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
        assert_eq!(counts.sum::<u64>(), report.count("samples"), "{}", lines.join("\n"));
    }
    assert_eq!(scene.run("--parent (").status, Some(2));
}

#[test]
fn stacks_are_folded_by_samples_or_by_latency() {
    let scene = copier();
    let folded =
        |flags: &str| scene.run(&format!("--format folded {flags}")).text().replace('\n', ", ");
    assert_eq!(
        folded(""),
        "app;main;parse;copy 50, app;main;render;copy 5, app;main;render;copy;copy_page 3, app;main 2, "
    );
    assert_eq!(
        folded("--rank latency"),
        "app;main;render;copy 1500, app;main;render;copy;copy_page 300, "
    );
    assert_eq!(folded("--sort pid,mem --parent parse"), "pid=100;l1;main;parse;copy 50, ");
}

#[test]
fn children_have_their_callees_samples_and_a_recursive_function_has_each_once() {
    let mut scene = copier();
    plant(&mut scene, 10, PARSE, &[PARSE, PARSE, PARSE, MAIN], (LOAD_FROM_L1, 4));
    let report = scene.report("--children");
    assert_eq!(
        report.ranked("comm,sym,children_samples,self_samples"),
        [
            "app main 70 2",
            "app parse 60 10",
            "app copy 58 55",
            "app render 8 0",
            "app copy_page 3 3"
        ]
    );
    let csv = scene.run("--children --sort sym --limit 1 --format csv").text().to_owned();
    assert_eq!(csv.lines().nth(1), Some("main,100.0,2.8571,70,2"));
    let text = scene.run("--children").text().to_owned();
    let row = |line: &str| line.split_whitespace().eq(["85.7%", "14.3%", "60", "app", "parse"]);
    assert!(text.lines().any(row), "{text}");
    assert!(scene.run("--children --sort dso").error().contains("sorted by sym"));
    assert!(shop().run("--children").error().contains("record -g"));
}

#[test]
fn a_flame_graph_has_each_stacks_share_and_level_in_a_browser() {
    let Some(mut browser) = Browser::start() else { return };
    let mut scene = copier();
    scene.recording.synthesize(APP, &Sideband::Name("<a>&\u{ffff}\x1b".as_bytes()));
    let boxes = "[...document.querySelectorAll('svg g')].map(it => \
        Math.round(60 * it.querySelector('rect').getBBox().width / 1200) + ' ' + it.firstChild.textContent)\
        .filter(it => it.includes('copy')).sort().join('; ')";
    let drawn = |format| scene.run(&format!("--format {format} --rank samples")).text().to_owned();
    let as_xml =
        format!("new DOMParser().parseFromString({}, 'image/svg+xml')", json!(drawn("svg")));
    assert_eq!(browser.evaluate(&format!("{as_xml}.querySelectorAll('parsererror').length")), 0);
    for format in ["svg", "html"] {
        browser.open(&drawn(format));
        assert_eq!(
            browser.evaluate(boxes),
            "3 copy_page: 5.0%, its loads wait most for dram; 50 copy: 83.3%, its loads wait most for l1; \
             8 copy: 13.3%, its loads wait most for dram"
        );
    }
}

#[test]
fn go_reads_the_pprof_of_call_chains_and_of_spe() {
    if !recording::can_run("go version") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("cpu.pb.gz");
    // The second run writes over the first one's file.
    let top = |scene: Scene, value: &str| {
        scene.run(&format!("-o {}", file.display())).text();
        let mut pprof = Command::new("go");
        let top = pprof
            .args(["tool", "pprof", "-top", "-symbolize=none", "-sample_index", value])
            .arg(&file);
        let top = String::from_utf8(top.output().unwrap().stdout).unwrap();
        let rows = top.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let rows = rows.filter(|words| words.len() == 6 && words[1].ends_with('%'));
        rows.map(|words| [words[5], words[0], words[3]].join(" ")).collect::<Vec<_>>()
    };
    assert_eq!(
        top(copier(), "samples"),
        ["copy 55 58", "copy_page 3 3", "main 2 60", "parse 0 50", "render 0 8"]
    );
    let own = shop().report("--sort sym").ranked("sym,records,records");
    assert_eq!(top(shop(), "records")[0], own[0]);
}

#[test]
fn names_cannot_break_a_folded_line() {
    let mut scene = app(&["<[u8; 4]>::f", "a\nb 9\x1b", "tail 12"]);
    scene.recording.synthesize(APP, &Sideband::Name(b"# x"));
    scene
        .recording
        .synthesize(APP, &Sideband::Mmap2(Mapping::code(0x1000..0x2000, "/gone/lib.so")));
    plant(&mut scene, 1, RENDER, &[RENDER, PARSE, MAIN, 0x1008, 0x3000], (LOAD_FROM_L1, 4));
    assert_eq!(
        scene.run("--format folded").text(),
        "_# x;[unknown];[lib.so];<[u8: 4]>::f;a\\nb 9\\u{1b};tail_12 1\n"
    );
}

#[test]
fn spe_has_no_call_chains_even_if_they_were_asked_for() {
    let mut asked = shop();
    asked.recording.events[0].sample_type |= SampleType::CALLCHAIN;
    for scene in [shop(), asked] {
        for (flags, named) in [
            ("-s caller", "--sort caller"),
            ("-p main", "--parent"),
            ("--format folded", "--format folded"),
        ] {
            assert!(
                scene.run(flags).error().starts_with(&format!("{named} needs call chains")),
                "{flags}"
            );
        }
    }
}

#[test]
fn deferred_user_frames_complete_their_samples_whichever_comes_first() {
    const USER_DEFERRED: u64 = -640_i64 as u64;
    let (mut scene, fault) = (app(&["main", "parse", "render", "copy"]), function(KERNEL, 2));
    let frames = |cookie: u64, caller| {
        let words = [cookie, 3, COPY, caller, MAIN].map(u64::to_le_bytes);
        recording::record(Kind::CallchainDeferred, 2, words.as_flattened())
    };
    scene.recording.raw_from_kernel(frames(7, PARSE));
    for (count, cookie) in [(4, 7), (3, 8), (2, 9)] {
        plant(&mut scene, count, fault, &[fault, USER_DEFERRED, cookie], (LOAD_FROM_L1, 4));
    }
    (0..4).for_each(|_| scene.recording.end_round());
    scene.recording.raw_from_kernel(frames(8, RENDER));

    let outcome = scene.run("--format folded");
    let mut stacks: Vec<_> =
        outcome.stdout.lines().map(|it| it.rsplit_once(' ').unwrap().0).collect();
    stacks.sort_unstable();
    let expected =
        ["app;copy_page", "app;main;parse;copy;copy_page", "app;main;render;copy;copy_page"];
    assert_eq!(stacks, expected);
    assert!(outcome.stderr.contains("frames of 2 samples never came"), "{}", outcome.stderr);
    assert_eq!(
        scene.report_every_way("--sort caller").rows("caller,samples"),
        ["[unknown] 2", "copy 7"]
    );
}

#[test]
fn sorting_by_parent_keeps_the_other_samples_unless_told() {
    let scene = copier();
    let rows = |flags| {
        scene.report(&format!("--sort parent -p pars|rend {flags}")).ranked("parent,samples")
    };
    assert_eq!(rows(""), ["parse 50", "render 8", "[other] 2"]);
    assert_eq!(rows("-x"), ["parse 50", "render 8"]);
}
