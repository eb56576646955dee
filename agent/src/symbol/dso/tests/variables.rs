//! A program tells where its data is and what it has mapped, and that is named.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use super::{kernel::TEXT, *};
use crate::{
    base::Address,
    symbol::{Datum, Region},
};

const LIBRARY: &str = "long shared[1 << 16]; long *in_library() { return &shared[60000]; }";
const APP: &str = r#"
    #include <fcntl.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <sys/mman.h>
    long counters[4] = {1};
    static long zeros[1 << 20];
    static const long constants[4] = {1};
    namespace net { long drops; }
    long *in_library();
    #define SHOW(address, name) printf("%p %s\n", (void *)(address), name)
    int main() {
        char local, *file = (char *)mmap(0, 1, PROT_READ, MAP_SHARED, open("p.c", O_RDONLY), 0);
        SHOW(&counters[1], "counters [app]");
        SHOW(&constants[2], "constants [app]");
        SHOW(&net::drops, "net::drops [app]");
        SHOW(&zeros[0], "zeros [app]");
        SHOW(&zeros[(1 << 20) - 1], "zeros [app]");
        SHOW(in_library(), "shared [libshared.so]");
        SHOW(malloc(8), "[heap]");
        SHOW(malloc(1 << 24), "[anon]");
        SHOW(&local, "[stack]");
        SHOW(file + 5, "[file p.c]");
        SHOW(8, "[unknown]");
        /* This cuts the mapping of the zeros into three. */
        madvise((void *)((long)&zeros[1 << 19] & -65536), 65536, MADV_DONTFORK);
        puts("");
        FILE *maps = fopen("/proc/self/maps", "r");
        for (int c; (c = getc(maps)) != EOF;) putchar(c);
    }
"#;

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits.trim_start_matches("0x"), 16).unwrap()
}

fn locate(maps: &str, address: u64, variable: impl Fn(&Path, u64) -> Option<String>) -> Datum {
    let regions = maps.lines().map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        let (start, end) = words[0].split_once('-').unwrap();
        let name = words.get(5).map_or(&[][..], |name| name.as_bytes());
        let (start, file) = (Address(hex(start)), Path::new(OsStr::from_bytes(name)));
        (Region { name, start, file_offset: hex(words[2]), file }, hex(end))
    });
    let below: Vec<_> = regions.filter(|(region, _)| region.start.0 <= address).collect();
    let holder = below.last().filter(|(_, end)| address < *end).map(|(region, _)| *region);
    let file_below = || below.iter().map(|(region, _)| *region).rfind(|it| it.file.is_absolute());
    Datum::in_process(Address(address), holder, file_below, variable)
}

#[test]
fn a_process_has_its_data_where_it_says() {
    let scene = Scene::new();
    scene.write("app.cpp", APP);
    scene.write("shared.cpp", LIBRARY);
    // The library names only what it exports.
    scene.sh("g++ -shared -fPIC -s shared.cpp -o libshared.so");
    let loader = DsoLoader::open(&scene.search()).unwrap();
    let recorded = |path: &Path, place| {
        let dso = Dso::File { path: path.into(), build_id: None };
        loader.variables(&dso, &RecordingHost::default()).at(place)
    };
    let live = |path: &Path, place| OpenDso::open(path, Path::new("/"))?.variable_at(place);
    for ending in [
        "",
        "-no-pie -Wl,-z,max-page-size=65536",
        "; objcopy --only-keep-debug app app.debug; objcopy -S --add-gnu-debuglink=app.debug app",
    ] {
        let output = scene.sh(&format!("g++ app.cpp -o app ./libshared.so {ending}; ./app"));
        let (shown, maps) = output.split_once("\n\n").unwrap();
        assert_eq!(shown.lines().count(), 11);
        for (address, expected) in shown.lines().map(|line| line.split_once(' ').unwrap()) {
            assert_eq!(locate(maps, hex(address), recorded).to_string(), expected, "{ending}");
            assert_eq!(locate(maps, hex(address), live).to_string(), expected, "{ending}");
        }
    }
    let other = Dso::File { path: scene.at("app"), build_id: id(OTHER_ID) };
    let variables = loader.variables(&other, &RecordingHost::default());
    assert!((0..1 << 16).all(|place| variables.find(place).is_none()));
}

#[test]
fn mappings_are_named_as_the_kernel_spells_them() {
    for (name, expected) in [
        ("//anon", "[anon]"),
        ("/anon_hugepage (deleted)", "[anon]"),
        ("/dev/zero (deleted)", "[anon]"),
        ("/SYSV00000000 (deleted)", "[anon]"),
        ("[stack:42]", "[stack]"),
        ("[anon:arena]", "[anon:arena]"),
        ("/srv/data.bin (deleted)", "[file data.bin]"),
        ("/memfd:ring (deleted)", "[file memfd:ring]"),
        ("bpf_map:flows", "map flows"),
        ("//toolong", "[unknown]"),
    ] {
        assert_eq!(Datum::of_mapping(name.as_bytes()).to_string(), expected);
    }
}

#[test]
fn kernel_variables_are_moved_to_where_they_were() {
    let scene = Scene::new();
    scene.write(
        "list",
        "ffff800080200000 T _text\n\
         ffff800080201000 D __start_rodata\n\
         ffff800080202000 D _sdata\n\
         ffff800080202000 D jiffies\n\
         ffff800080202008 b hits\n\
         ffff800080202010 B __bss_stop\n\
         ffff800080203000 B _end\n",
    );
    scene.write("k.s", ".globl _text; _text: nop; .data; .type jiffies, %object; jiffies: .quad 1; .size jiffies, 8; .quad 2");
    scene.sh("as k.s -o k.o; ld --build-id=0x$ID -Ttext=0x400000 -Tdata=0x402000 -e _text k.o -o vmlinux");
    let dso = Dso::Kernel { build_id: id(ID), anchor: Some(("_text".into(), Address(TEXT))) };
    let listed = SearchPaths { kallsyms: Some(scene.at("list")), ..scene.search() };
    let image = SearchPaths { vmlinux: Some(scene.at("vmlinux")), ..scene.search() };
    for (search, offset, expected) in [
        (&listed, 0x2004, "jiffies [kernel]"),
        (&listed, 0x200f, "hits [kernel]"),
        (&listed, 0x1000, "[kernel]"),
        (&listed, 0x2010, "[kernel]"),
        (&listed, 0x9000, "[kernel]"),
        (&image, 0x2004, "jiffies [kernel]"),
        (&image, 0x2008, "[kernel]"),
        (&scene.search(), 0x2004, "[kernel]"),
    ] {
        let variables = DsoLoader::open(search).unwrap().variables(&dso, &RecordingHost::default());
        assert_eq!(Datum::in_kernel(None, || variables.at(TEXT + offset)).to_string(), expected);
    }
}
