//! Code that a process has moved to other memory at the same address, as perf records it.

use std::ops::Range;

use recording::{Mapping, Sideband};

use crate::scene::{APP, CODE, FUNCTION_BYTES, OTHER, Scene, function};

const LIBRARY: u64 = 0xffff_9000_0000;
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const JIT: &str = "[JIT] tid 100 [unknown]";

fn pages(start: u64, places: &Range<u64>) -> Range<u64> {
    start + places.start * FUNCTION_BYTES..start + places.end * FUNCTION_BYTES
}

fn part(whole: &Mapping, places: &Range<u64>) -> Mapping {
    let offset = whole.offset + places.start * FUNCTION_BYTES;
    Mapping { addresses: pages(whole.addresses.start, places), offset, ..whole.clone() }
}

fn anonymous(start: u64, places: &Range<u64>) -> Mapping {
    Mapping::code(pages(start, places), "//anon")
}

/// The file and the function at each of the four places from `start`.
fn names(mut scene: Scene, start: u64) -> Vec<String> {
    scene.loads_of(APP, 0, &[0, 1, 2, 3].map(|place| (20 + place, function(start, place))));
    scene.timeline("dso,sym").into_iter().map(|row| row[3..].to_owned()).collect()
}

fn all_of(file: &str) -> [String; 4] {
    NAMES.map(|name| format!("{file} {name}"))
}

#[test]
fn a_program_moves_its_code_during_the_recording() {
    for name in ["//anon", "/anon_hugepage (deleted)", "/mnt/huge/text.Xa1 (deleted)"] {
        for places in [1..3, 0..4] {
            let mut scene = Scene::new();
            scene.running(OTHER, "app", &NAMES);
            scene.tell(OTHER, 1, &Sideband::Fork { child: APP });
            scene.tell(APP, 2, &Sideband::Mmap2(Mapping::data(pages(CODE, &places), name)));
            scene.tell(APP, 3, &Sideband::Mmap2(Mapping::code(pages(CODE, &places), name)));
            assert_eq!(names(scene, CODE), all_of("app"), "{name} {places:?}");
        }
    }
}

#[test]
fn code_has_moved_before_the_recording() {
    for (file, start, moved) in [
        ("app", CODE, 1..3),
        ("app", CODE, 0..2),
        ("app", CODE, 2..4),
        ("lib.so", LIBRARY, 1..3),
        ("lib.so", LIBRARY, 0..2),
    ] {
        let mut scene = Scene::new();
        let whole = scene.install(&format!("/opt/{file}"), &NAMES, start);
        let listed = [
            part(&whole, &(0..moved.start)),
            anonymous(start, &moved),
            part(&whole, &(moved.end..4)),
        ];
        for mapping in listed.into_iter().filter(|it| !it.addresses.is_empty()) {
            scene.recording.synthesize(APP, &Sideband::Mmap2(mapping));
        }
        assert_eq!(names(scene, start), all_of(file), "{moved:?}");
    }
}

#[test]
fn compiled_code_takes_the_place_of_an_unloaded_library() {
    for path in ["/lib/plugin.so", "/lib/plugin.node"] {
        let mut scene = Scene::new();
        scene.running(APP, "app", &NAMES);
        let library = scene.install(path, &NAMES, LIBRARY);
        scene.tell(APP, 1, &Sideband::Mmap2(library));
        scene.tell(APP, 2, &Sideband::Mmap2(anonymous(LIBRARY, &(1..3))));
        assert_eq!(names(scene, LIBRARY)[1..3], [JIT; 2]);
    }
}

#[test]
fn compiled_code_lies_beside_a_program_or_around_a_piece_of_it() {
    let mut scene = Scene::new();
    scene.running(APP, "app", &NAMES[..2]);
    scene.tell(APP, 1, &Sideband::Mmap2(anonymous(CODE, &(2..4))));
    assert_eq!(names(scene, CODE), ["app a", "app b", JIT, JIT]);

    let mut scene = Scene::new();
    let piece = part(&scene.install("/bin/node", &NAMES, CODE), &(1..3));
    for mapping in [anonymous(CODE, &(0..1)), piece, anonymous(CODE, &(3..4))] {
        scene.recording.synthesize(APP, &Sideband::Mmap2(mapping));
    }
    assert_eq!(names(scene, CODE), [JIT, "node b", "node c", JIT]);
}

#[test]
fn a_memfd_is_a_program_if_it_has_a_build_id_and_otherwise_compiled_code() {
    let mut scene = Scene::new();
    let program = scene.install("/memfd:app", &NAMES, CODE);
    let build_id = scene.recording.build_ids.pop().map(|(_, id)| id);
    let program = Mapping { path: "/memfd:app (deleted)".into(), build_id, ..program };
    let compiled = Mapping::code(pages(LIBRARY, &(0..1)), "/memfd:jit (deleted)");
    for mapping in [program, compiled] {
        scene.recording.synthesize(APP, &Sideband::Mmap2(mapping));
    }
    scene.loads_of(APP, 1, &[(30, function(LIBRARY, 0))]);
    let names = names(scene, CODE);
    assert_eq!(names[..4], all_of("memfd:app"));
    assert_eq!(names[4..], [JIT]);
}
