//! Which name an offset gets, once the file is found.

use super::*;

#[test]
fn functions_and_stubs_are_where_objdump_shows_them() {
    let scene = Scene::new();
    for tools in toolchains() {
        let is_arm64 = tools == ARM64 || cfg!(target_arch = "aarch64");
        let guarded = if is_arm64 {
            "-no-pie -mbranch-protection=standard -Wl,-z,force-bti,-z,pac-plt"
        } else {
            "-fcf-protection -Wl,-z,ibtplt"
        };
        for flags in ["-pie", "-no-pie", "-shared -fPIC", "-Wl,-z,now", guarded] {
            scene.sh(&format!("{tools}gcc {flags} p.c -o p"));
            let functions = scene.functions("p");
            for label in ["hidden", "work", "main", "puts@plt", "getchar@plt"] {
                let place = scene.offset(tools, "p", label) + 4;
                assert_eq!(describe(&functions, place), format!("{label}+4"), "{tools} {flags}");
            }
            assert_eq!(describe(&functions, 0), "no-symbol");
            assert_eq!(describe(&functions, u64::MAX), "no-symbol");
        }
    }
}

#[test]
fn a_stripped_file_names_what_it_exports_and_the_rest_by_address() {
    let scene = Scene::new();
    scene.sh("gcc -shared -fPIC p.c -o p; strip p -o bare; strip -K hidden p -o thin");
    let [hidden, work] = ["hidden", "work"].map(|label| scene.offset("", "p", label));
    assert_eq!(describe(&scene.functions("bare"), work), "work+0");
    assert_eq!(describe(&scene.functions("bare"), hidden), format!("bare:{hidden:#x}+0"));
    assert_eq!(describe(&scene.functions("thin"), work), "work+0");
    assert_eq!(describe(&scene.functions("thin"), hidden), "hidden+0");
}

#[test]
fn assembly_needs_no_sizes_and_aliases_get_one_name() {
    let scene = Scene::new();
    scene.write(
        "a.s",
        r#"
        .macro function name, size
            .type \name, %function; .size \name, \size; \name:
        .endm
        .text
        .globl outer, __strong, _strong, _stronger; .weak weak_and_long
        function outer, 48; .skip 8
        label: .skip 8
        function inner, 8; .skip 32
        function weak_and_long, 16; function local, 16; function __strong, 16
        function _strong, 16; function _stronger, 16; mark: .skip 32
        function _ZN5space3fooEi, 8; .skip 8
        function camlFoo__bar_12, 8; .skip 8
        bare: .skip 16
        last: .skip 16
        .section .other, "ax"; .skip 16
        "#,
    );
    for tools in toolchains() {
        scene.sh(&format!("{tools}gcc -shared -nostdlib a.s -o a"));
        let (functions, start) = (scene.functions("a"), scene.offset(tools, "a", "outer"));
        for (offset, expected) in [
            (12, "outer+12"),
            (20, "inner+4"),
            (47, "outer+47"),
            (48, "weak_and_long+0"),
            (64, "no-symbol"),
            (80, "space::foo(int)+0"),
            (88, "Foo.bar_12+0"),
            (111, "bare+15"),
            (127, "last+15"),
            (128, "no-symbol"),
        ] {
            assert_eq!(describe(&functions, start + offset), expected, "{tools}");
        }
    }
}

#[test]
fn names_that_do_not_fit_in_memory_are_read_when_wanted() {
    let scene = Scene::new();
    scene.sh("gcc -shared -fPIC p.c -o p; cp p whole; strip p -o bare");
    let [work, stub] = ["work", "puts@plt"].map(|label| scene.offset("", "p", label));
    let mut loader = DsoLoader::open(&scene.search()).unwrap();
    loader.room = 0.into();
    for name in ["whole", "bare"] {
        let dso = Dso::File { path: scene.at(name), build_id: None };
        let (held, left) = (scene.functions(name), loader.load(&dso, &RecordingHost::default()));
        assert_eq!([work, stub].map(|place| describe(&left, place)), ["work+0", "puts@plt+0"]);
        scene.sh(&format!("sed -i s/work/rest/g {name}"));
        assert_eq!(describe(&held, work), "work+0");
        assert!(describe(&left, work).starts_with("0x"));
    }
}

#[test]
fn origins_are_named_as_in_perf() {
    use crate::base::{Address, Process};
    let start = Address(0xffff_8000_8200_0100);
    let module =
        |path: &str| Dso::Module { path: path.into(), build_id: None, start, kernel: None };
    let program = Dso::Ksymbol { name: "bpf_prog_3b185187f1855c4c_lb".into(), start };
    assert_eq!(describe(&load(&Scene::new().search(), &program), start.0 + 8), "lb+8");
    for (dso, expected) in [
        (Dso::File { path: "/lib/libc.so.6 (deleted)".into(), build_id: None }, "libc.so.6"),
        (module("/lib/modules/6.1/kernel/dm-crypt.ko.xz"), "[dm_crypt]"),
        (module("[nf_conntrack]"), "[nf_conntrack]"),
        (Dso::Jit(Process(12)), "[JIT] tid 12"),
        (program, "[bpf]"),
    ] {
        assert_eq!(dso.name().to_string(), expected);
    }
}
