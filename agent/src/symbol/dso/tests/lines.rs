//! Expected lines come from the sources here, and from binutils' `addr2line`.

use std::path::Path;

use super::{kernel::TEXT, *};
use crate::{
    base::Address,
    symbol::{Frames, LineLabels},
};

const LIST: &str = "struct node { struct node *next; long key; };
static inline __attribute__((always_inline)) struct node *step(struct node *at) {
    __asm__ volatile(\".globl chase\\nchase: nop\");
    return at->next;
}";
const WALK: &str = "#include \"list.h\"
__attribute__((noipa)) long walk(struct node *at) {
    long sum = 0;
    while (at) {
        sum += at->key;
        at = step(at);
    }
    return sum;
}
__attribute__((cold, noipa)) long rare(volatile long *at) { return *at * 3; }
int main(int n, char **v) { return walk(0) + rare((long *)v); }";
/// Of the label `chase`.
const CHASE: &str = "list.h:3 < walk.c:6";
const BUILD: &str = "gcc -O1 -g -Wl,--build-id=0x$ID walk.c";

fn scene() -> Scene {
    let scene = Scene::new();
    scene.write("list.h", LIST);
    scene.write("walk.c", WALK);
    scene
}

fn shown(found: &Result<Frames, Unknown>) -> String {
    found.as_ref().map_or_else(|reason| reason.word().into(), |it| LineLabels::default().of(it))
}

fn line(search: &SearchPaths, dso: &Dso, place: u64) -> String {
    shown(&DsoLoader::open(search).unwrap().lines(dso, &RecordingHost::default(), &[place])[0])
}

#[test]
fn each_instruction_has_the_frames_that_binutils_gives() {
    let scene = scene();
    for tools in toolchains() {
        for flags in ["", "-gdwarf-4 -no-pie", "-gz=zlib", "-Wl,--compress-debug-sections=zstd"] {
            scene.sh(&format!("{tools}{BUILD} {flags} -o w"));
            let extent = scene.sh(&format!("{tools}nm -S w | grep ' walk$'"));
            let [start, size] =
                [0, 17].map(|at| u64::from_str_radix(&extent[at..at + 16], 16).unwrap());
            let addresses: Vec<_> = (start..start + size).map(|it| format!("{it:x}")).collect();
            let listing = scene.sh(&format!("{tools}addr2line -afi -e w {}", addresses.join(" ")));
            let expected = listing.split("0x0000").skip(1).map(|answer| {
                let lines = answer.lines().skip(1).map(|it| it.split(" (discr").next().unwrap());
                lines.collect::<Vec<_>>().join(" ")
            });

            let dso = Dso::File { path: scene.at("w"), build_id: id(ID) };
            let first = scene.offset(tools, "w", "walk");
            let places: Vec<_> = (first..first + size).collect();
            let found = DsoLoader::open(&scene.search()).unwrap().lines(
                &dso,
                &RecordingHost::default(),
                &places,
            );
            let found = found.into_iter().map(|frames| {
                let lines = frames.unwrap().0.into_iter();
                let lines =
                    lines.map(|it| format!("{} {}:{}", it.function.unwrap(), it.file, it.line));
                lines.collect::<Vec<_>>().join(" ")
            });
            assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "{tools} {flags}");
            assert_eq!(line(&scene.search(), &dso, scene.offset(tools, "w", "chase")), CHASE);
        }
    }
}

#[test]
fn lines_come_only_from_the_recorded_build() {
    let scene = scene();
    scene.sh(&format!(
        "{BUILD} -o w; {BUILD} -Wl,--build-id=0x$OTHER_ID -o other
        objcopy --only-keep-debug w w.debug; objcopy --strip-debug w bare
        objcopy --add-gnu-debuglink=w.debug bare linked"
    ));
    let (dso, place) =
        (Dso::File { path: "/w".into(), build_id: id(ID) }, scene.offset("", "w", "chase"));
    for (script, expected) in [
        ("put w root/w", CHASE),
        ("put other root/w; put w cache/w/$ID/elf", CHASE),
        ("put bare root/w; put w.debug root/usr/lib/debug/$LINK.debug", CHASE),
        ("put linked root/w; put w.debug root/.debug/w.debug", CHASE),
        ("put w.debug cache/w/$ID/debug", CHASE),
        ("put bare root/w", "no-debug-info"),
        ("put linked root/w; put other root/w.debug", "no-debug-info"),
        ("put other root/w", "other-build"),
        ("", "file-missing"),
    ] {
        scene.sh(&format!("rm -r root cache; mkdir root cache; {script}"));
        assert_eq!(line(&scene.symfs(), &dso, place), expected, "{script}");
    }
    scene.sh("put w root/w");
    for place in [scene.offset("", "w", "_start"), u64::MAX] {
        assert_eq!(line(&scene.symfs(), &dso, place), "no-line");
    }
    for (name, expected) in [("w", CHASE), ("linked", CHASE), ("bare", "no-debug-info")] {
        let live = OpenDso::open(&scene.at(name), Path::new("/")).unwrap();
        assert_eq!(shown(&live.frames_at(place)), expected, "{name}");
    }
}

#[test]
fn the_kernel_and_its_modules_are_moved_to_where_they_ran() {
    let scene = scene();
    for tools in toolchains() {
        scene.sh(&format!(
            "{tools}gcc -O2 -g -fno-pie -c walk.c; {tools}ld -r --build-id=0x$ID walk.o -o root/m.ko
            {tools}ld --build-id=0x$ID -Ttext=0x400000 --defsym _text=0x400000 -e main walk.o -o vmlinux"
        ));
        let value = |file: &str, name: &str| {
            let line = scene.sh(&format!("{tools}nm {file} | grep ' {name}$'"));
            u64::from_str_radix(&line[..16], 16).unwrap()
        };
        let kernel = |digits| Dso::Kernel {
            build_id: id(digits),
            anchor: Some(("_text".into(), Address(TEXT))),
        };
        let named = SearchPaths { vmlinux: Some(scene.at("vmlinux")), ..scene.search() };
        let place = TEXT + value("vmlinux", "chase") - 0x40_0000;
        assert_eq!(line(&named, &kernel(ID), place), CHASE);
        assert_eq!(line(&named, &kernel(OTHER_ID), place), "other-build");
        assert_eq!(line(&scene.search(), &kernel(ID), place), "no-kernel-image");

        let module = Dso::Module {
            path: "/m.ko".into(),
            build_id: id(ID),
            start: Address(TEXT),
            kernel: None,
        };
        assert_eq!(line(&scene.symfs(), &module, TEXT + value("root/m.ko", "chase")), CHASE);
        // It is in a section of its own, and so at 0 in the file.
        let functions = load(&scene.symfs(), &module);
        let rare = (TEXT..TEXT + 256).find(|&place| describe(&functions, place) == "rare+0");
        assert_eq!(line(&scene.symfs(), &module, rare.unwrap()), "walk.c:10");
    }
}

#[test]
fn code_that_the_linker_discarded_gives_no_lines() {
    let scene = scene();
    let body = "*at += 3;\n".repeat(2000);
    let dead = format!(
        "\nstatic inline __attribute__((always_inline)) void fill(volatile long *at) {{ {body} }}
        void dead(volatile long *at) {{ fill(at); }}"
    );
    scene.write("dead.c", &dead);
    for (source, flags) in
        [(WALK.into(), "dead.c"), (format!("{WALK}{dead}"), ""), (WALK.into(), "dead.c -gdwarf-4")]
    {
        scene.write("walk.c", source);
        scene.sh(&format!("{BUILD} {flags} -ffunction-sections -Wl,--gc-sections -o w"));
        let dso = Dso::File { path: scene.at("w"), build_id: None };
        let at = |label| line(&scene.search(), &dso, scene.offset("", "w", label));
        assert_eq!([at("_start"), at("rare")], ["no-line", "walk.c:10"], "{flags}");
        assert!([CHASE, "list.h:3"].contains(&&*at("chase")), "{}", at("chase"));
    }
}

/// The offset and the size of a section.
fn extent(scene: &Scene, file: &str, section: &str) -> (usize, usize) {
    let row = scene.sh(&format!("readelf -SW {file} | sed -n 's/.* {section} //p'"));
    let field =
        |index| usize::from_str_radix(row.split_whitespace().nth(index).unwrap(), 16).unwrap();
    (field(2), field(3))
}

#[test]
fn a_packed_section_is_held_to_its_stated_size() {
    let scene = scene();
    for format in ["zlib", "zstd"] {
        scene.sh(&format!("{BUILD} -Wl,--compress-debug-sections={format} -o w"));
        let (place, (header, _)) =
            (scene.offset("", "w", "chase"), extent(&scene, "w", ".debug_info"));
        let mut bytes = fs::read(scene.at("w")).unwrap();
        for (size, expected) in [(1_u64 << 40, "too-large"), (16, "damaged")] {
            bytes[header + 8..][..8].copy_from_slice(&size.to_le_bytes());
            scene.write("w", &bytes);
            let dso = Dso::File { path: scene.at("w"), build_id: None };
            assert_eq!(line(&scene.search(), &dso, place), expected, "{format}");
        }
    }
}

#[test]
fn damaged_debug_information_never_panics() {
    let scene = scene();
    scene.sh(&format!("{BUILD} -o w; gcc -O2 -g -c walk.c"));
    let (loader, mut random) =
        (DsoLoader::open(&scene.symfs()).unwrap(), fastrand::Rng::with_seed(1));
    let file = Dso::File { path: "/m.ko".into(), build_id: None };
    let module =
        Dso::Module { path: "/m.ko".into(), build_id: None, start: Address(TEXT), kernel: None };
    for (name, dso, first) in [("w", file, scene.offset("", "w", "walk")), ("walk.o", module, TEXT)]
    {
        let (intact, (start, _)) =
            (fs::read(scene.at(name)).unwrap(), extent(&scene, name, ".debug_info"));
        let places: Vec<_> = (first..first + 64).step_by(4).collect();
        let (mut named, mut damaged) = (0, 0);
        for _ in 0..1000 {
            let mut bytes = intact.clone();
            for _ in 0..8 {
                bytes[random.usize(start..intact.len())] =
                    [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            scene.write("root/m.ko", bytes);
            let found = loader.lines(&dso, &RecordingHost::default(), &places);
            named += found.iter().flatten().count();
            damaged += usize::from(found.contains(&Err(Unknown::Damaged)));
        }
        assert!(named > 0 && damaged > 0, "{named} named, {damaged} damaged");
    }
}

#[test]
fn split_and_shared_debug_information_has_the_inlined_frames() {
    let scene = scene();
    for build in [
        "-gsplit-dwarf -o w",
        "-gsplit-dwarf -gdwarf-4 -o w; dwp -e w -o w.dwp; rm *.dwo",
        "-o w; cp w twin; dwz -m common w twin",
    ] {
        if recording::can_run("dwz -v") {
            scene.sh(&format!("rm -f *.dwp; {BUILD} {build}"));
            let dso = Dso::File { path: scene.at("w"), build_id: None };
            let place = scene.offset("", "w", "chase");
            let found = DsoLoader::open(&scene.search()).unwrap().lines(
                &dso,
                &RecordingHost::default(),
                &[place],
            );
            assert_eq!(shown(&found[0]), CHASE, "{build}");
            let functions =
                found[0].as_ref().unwrap().0.iter().map(|line| line.function.as_deref());
            assert_eq!(functions.collect::<Vec<_>>(), [Some("step"), Some("walk")], "{build}");
        }
    }
}
