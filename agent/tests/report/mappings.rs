//! Which code an address was in at the time.

use recording::{BuildId, Layout, Mapping, Sideband, Task};

use crate::{
    run::{Via, report},
    scene::{APP, CODE, FUNCTION_BYTES, KERNEL, OTHER, Scene, function},
};

const LIBRARY: u64 = 0xffff_9000_0000;

fn app() -> Scene {
    let mut scene = Scene::new();
    scene.running(APP, "app", &["a", "b", "c", "d"]);
    scene
}

/// Maps a file of `x`, `y` and so on over `app`, and gives the functions at the four places.
fn after_mapping(first_place: i64, functions: &[&str]) -> Vec<String> {
    let mut scene = app();
    let start = CODE.wrapping_add_signed(first_place * FUNCTION_BYTES as i64);
    let mapping = scene.install("/lib/new.so", functions, start);
    scene.tell(APP, 15, &Sideband::Mmap2(mapping));
    let loads = [10, 20].map(|at| [0, 1, 2, 3].map(|place| (at + place, function(CODE, place))));
    scene.loads_of(APP, 0, loads.as_flattened());
    let mut timeline = scene.timeline("sym");
    let after = timeline.split_off(4);
    assert_eq!(timeline, ["10 a", "11 b", "12 c", "13 d"]);
    after
}

#[test]
fn a_mapping_splits_the_one_around_it() {
    assert_eq!(after_mapping(1, &["x"]), ["20 a", "21 x", "22 c", "23 d"]);
}

#[test]
fn a_mapping_cuts_off_a_head() {
    assert_eq!(after_mapping(-1, &["x", "y"]), ["20 y", "21 b", "22 c", "23 d"]);
}

#[test]
fn a_mapping_cuts_off_a_tail() {
    assert_eq!(after_mapping(3, &["x", "y"]), ["20 a", "21 b", "22 c", "23 x"]);
}

#[test]
fn a_mapping_replaces_the_one_inside_it() {
    let functions = ["u", "v", "w", "x", "y", "z"];
    assert_eq!(after_mapping(-1, &functions), ["20 v", "21 w", "22 x", "23 y"]);
}

#[test]
fn a_mapping_covers_its_bytes_from_its_time() {
    let mut scene = app();
    let mapping = scene.install("/lib/new.so", &["x"], LIBRARY);
    let end = mapping.addresses.end;
    scene.tell(APP, 15, &Sideband::Mmap(mapping));
    scene.loads_of(
        APP,
        0,
        &[(10, LIBRARY), (20, LIBRARY - 4), (21, LIBRARY), (22, end - 4), (23, end)],
    );
    assert_eq!(
        scene.timeline("dso"),
        ["10 [unknown]", "20 [unknown]", "21 new.so", "22 new.so", "23 [unknown]"]
    );
}

#[test]
fn a_file_has_the_same_functions_wherever_it_is_mapped() {
    let mut scene = app();
    scene.running(OTHER, "other", &["main"]);
    let whole = scene.install("/lib/new.so", &["x", "y"], LIBRARY);
    let addresses = 2 * CODE..2 * CODE + FUNCTION_BYTES;
    let tail = Mapping { addresses, offset: whole.offset + FUNCTION_BYTES, ..whole.clone() };
    scene.tell(APP, 1, &Sideband::Mmap2(whole));
    scene.tell(OTHER, 2, &Sideband::Mmap2(tail));
    scene.loads_of(APP, 0, &[(10, function(LIBRARY, 1))]);
    scene.loads_of(OTHER, 1, &[(20, function(2 * CODE, 0))]);
    assert_eq!(scene.timeline("dso,sym"), ["10 new.so y", "20 new.so y"]);
}

/// With `perf record -d`, the loader's first mapping of the whole file is recorded too.
#[test]
fn code_is_found_between_mappings_of_data() {
    let mut scene = app();
    let code = scene.install("/lib/new.so", &["x", "y"], LIBRARY);
    let end = code.addresses.end;
    let data = |addresses| Mapping { addresses, offset: 0, is_executable: false, ..code.clone() };
    let mappings = [data(LIBRARY - 0x1000..end + 0x1000), code.clone(), data(end..end + 0x1000)];
    for (at, mapping) in (1..).zip(mappings) {
        scene.tell(APP, at, &Sideband::Mmap2(mapping));
    }
    scene.loads_of(APP, 0, &[(10, LIBRARY), (20, end - 4)]);
    assert_eq!(scene.timeline("sym"), ["10 x", "20 y"]);
}

#[test]
fn an_exec_clears_the_mappings() {
    let mut scene = app();
    let program = scene.install("/bin/next", &["next_main"], CODE);
    scene.tell(APP, 15, &Sideband::Exec(b"next"));
    scene.tell(APP, 16, &Sideband::Mmap2(program));
    let (first, last) = (function(CODE, 0), function(CODE, 3));
    scene.loads_of(APP, 0, &[(10, first), (11, last), (20, first), (21, last)]);
    assert_eq!(
        scene.timeline("comm,dso,sym"),
        ["10 app app a", "11 app app d", "20 next next next_main", "21 next [unknown] [unknown]"]
    );
}

#[test]
fn a_child_inherits_the_mappings_and_then_goes_its_own_way() {
    let mut scene = app();
    let ours = scene.install("/lib/parent.so", &["of_parent"], function(CODE, 1) - 8);
    let theirs = scene.install("/lib/child.so", &["of_child"], CODE);
    scene.tell(APP, 5, &Sideband::Fork { child: OTHER });
    scene.tell(APP, 6, &Sideband::Mmap2(ours));
    scene.tell(OTHER, 15, &Sideband::Mmap2(theirs));
    let (first, second) = (function(CODE, 0), function(CODE, 1));
    scene.loads_of(OTHER, 1, &[(10, first), (11, second), (20, first)]);
    scene.loads_of(APP, 0, &[(30, first), (31, second)]);
    assert_eq!(
        scene.timeline("pid,sym"),
        ["10 200 a", "11 200 b", "20 200 of_child", "30 100 a", "31 100 of_parent"]
    );
}

#[test]
fn threads_share_their_mappings() {
    let mut scene = app();
    let [second, third] = [101, 102].map(|tid| APP.thread(tid));
    let mapping = scene.install("/lib/new.so", &["x"], LIBRARY);
    scene.tell(APP, 1, &Sideband::Fork { child: second });
    scene.tell(APP, 2, &Sideband::Fork { child: third });
    scene.tell(second, 5, &Sideband::Mmap2(mapping));
    scene.loads_of(APP, 0, &[(10, LIBRARY)]);
    scene.loads_of(third, 1, &[(20, LIBRARY)]);
    assert_eq!(scene.timeline("sym"), ["10 x", "20 x"]);
}

#[test]
fn every_task_has_the_kernel_and_keeps_it_through_an_exec() {
    let mut scene = app();
    scene.map_kernel();
    scene.tell(APP, 15, &Sideband::Exec(b"next"));
    scene.loads_of(APP, 0, &[(10, function(KERNEL, 1)), (20, function(KERNEL, 2))]);
    scene.loads_of(Task::process(999), 0, &[(30, function(KERNEL, 1))]);
    assert_eq!(
        scene.timeline("dso,sym"),
        [
            "10 [kernel.kallsyms] schedule",
            "20 [kernel.kallsyms] copy_page",
            "30 [kernel.kallsyms] schedule"
        ]
    );
}

#[test]
fn a_bpf_program_has_its_addresses_while_it_is_loaded() {
    const START: u64 = 0xffff_8000_0100_0000;
    let mut scene = app();
    scene.map_kernel();
    let (old, new) = ("bpf_prog_0123456789abcdef_old", "bpf_prog_fedcba9876543210_new");
    scene.tell(OTHER, 15, &Sideband::BpfLoad(START..START + 64, old));
    scene.tell(OTHER, 25, &Sideband::BpfUnload(START..START + 64, old));
    scene.tell(OTHER, 35, &Sideband::BpfLoad(START..START + 32, new));
    let pc = START + 8;
    scene.loads_of(APP, 0, &[(10, pc), (20, pc), (30, pc), (40, pc), (41, START + 40)]);
    assert_eq!(
        scene.timeline("sym"),
        ["10 [unknown]", "20 old", "30 [unknown]", "40 new", "41 [unknown]"]
    );
    assert_eq!(scene.report("--dso [bpf]").rows("sym"), ["new", "old"]);
}

#[test]
fn a_file_that_is_missing_or_was_rebuilt_names_nothing() {
    let mut scene = app();
    let [listed, inline] = [("/lib/listed.so", 2), ("/lib/inline.so", 3)]
        .map(|(path, place)| scene.install(path, &["x"], place * CODE));
    scene.recording.build_ids.truncate(1);
    scene.recording.build_ids.push((listed.path.clone(), BuildId([7; 20])));
    let inline = Mapping { build_id: Some(BuildId([8; 20])), ..inline };
    for mapping in [listed, inline, Mapping::code(4 * CODE..5 * CODE, "/lib/gone.so")] {
        scene.tell(APP, 1, &Sideband::Mmap2(mapping));
    }
    scene.loads_of(APP, 0, &[(10, 2 * CODE), (20, 3 * CODE), (30, 4 * CODE)]);
    let report = scene.report_every_way("--sort dso,sym");
    assert_eq!(
        report.rows("dso,sym"),
        ["gone.so [unknown]", "inline.so [unknown]", "listed.so [unknown]"]
    );
    assert_eq!(report.rows("sym_unknown"), ["file-missing", "other-build", "other-build"]);
    let build_ids =
        serde_json::json!({"inline.so": ["08".repeat(20)], "listed.so": ["07".repeat(20)]});
    assert_eq!(report.json["build_ids"], build_ids);
}

#[test]
fn the_kernel_of_this_host_names_nothing() {
    let symbols = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let start = symbols.lines().find(|line| line.ends_with(" _text")).map(|line| &line[..16]);
    let start = start.map(|start| u64::from_str_radix(start, 16).unwrap());
    let start = start.filter(|&start| start != 0).unwrap_or(KERNEL);
    let mut scene = app();
    scene.recording.synthesize(Task::NONE, &Sideband::Mmap(Mapping::kernel(start..start + CODE)));
    scene.loads_of(APP, 0, &[(10, start + CODE / 2)]);
    let file = scene.recording.encode(Layout::FILE).bytes;
    let report = report(&file, Via::Path, "");
    assert_eq!(report.rows("dso,sym"), ["[kernel.kallsyms] [unknown]"]);
}
