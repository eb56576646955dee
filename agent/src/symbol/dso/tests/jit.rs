use super::*;
use crate::base::Process;

#[test]
fn later_lines_overwrite_earlier_ones() {
    let scene = Scene::new();
    scene.sh("mkdir root/tmp; mkfifo root/tmp/perf-13.map");
    scene.write(
        "root/tmp/perf-12.map",
        b"\xef\xbb\xbf1000 100 LazyCompile:*old app.js:1\r\n\
        nonsense\n1000 zz broken\n1000 10\n1000 0 empty\n\n\
        0x1040  0x10\tnew one \r\n\
        2010 10 gone\n2000 40 caf\xe9\n\
        ffffffffffffff00 ffff last",
    );
    let name = |process, place| describe(&load(&scene.symfs(), &Dso::Jit(Process(process))), place);
    for (place, expected) in [
        (0xfff, "no-symbol"),
        (0x1000, "LazyCompile:*old app.js:1+0"),
        (0x104f, "new one+15"),
        (0x1050, "LazyCompile:*old app.js:1+80"),
        (0x1100, "no-symbol"),
        (0x2010, "caf\u{fffd}+16"),
        (0xffff_ffff_ffff_ff01, "last+1"),
    ] {
        assert_eq!(name(12, place), expected);
    }
    assert_eq!([name(13, 0x1000), name(14, 0x1000)], ["no-jit-map"; 2]);
}
