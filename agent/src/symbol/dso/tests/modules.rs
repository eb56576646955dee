use super::{
    kernel::{KALLSYMS, MODULE},
    *,
};
use crate::base::Address;

fn module(path: impl Into<PathBuf>, digits: &str, start: u64) -> Dso {
    Dso::Module { path: path.into(), build_id: id(digits), start: Address(start), kernel: None }
}

#[test]
fn a_list_must_have_the_module_where_the_recording_does() {
    let scene = Scene::new();
    scene.write("list", KALLSYMS);
    scene.sh("put list cache/[kernel.kallsyms]/$ID/kallsyms");
    let named =
        DsoLoader::open(&SearchPaths { kallsyms: Some(scene.at("list")), ..scene.search() });
    let cached = DsoLoader::open(&scene.search()).unwrap();
    for loader in [named.unwrap(), cached] {
        for (path, start, expected) in [
            ("[dm_crypt]", MODULE, "dm_last+4"),
            ("/lib/modules/0/dm-crypt.ko.xz", MODULE, "dm_last+4"),
            ("[dm_crypt]", MODULE - 0x1000, "other-boot"),
            ("[dm_crypt]", 0, "kptr-restrict"),
            ("[dummy]", MODULE, "no-kernel-symbols"),
        ] {
            let (path, start) = (PathBuf::from(path), Address(start));
            let dso = Dso::Module { path, build_id: None, start, kernel: id(ID) };
            let functions = loader.load(&dso, &RecordingHost::default());
            assert_eq!(describe(&functions, MODULE + 0x44), expected, "{dso:?}");
        }
    }
}

#[test]
fn a_module_file_is_laid_out_as_the_kernel_does_it() {
    let scene = Scene::new();
    scene.write(
        "m.s",
        r#".text; hot: .skip 20
        .section .init.text, "ax"; init: .skip 100
        .section .text.unlikely, "ax"; .balign 16; cold: .skip 8
        "#,
    );
    scene.sh("as m.s -o m.o; ld -r --build-id=0x$ID m.o -o m.ko; gzip -k m.ko");
    scene.write("m.ko.zst", zstd::encode_all(&*fs::read(scene.at("m.ko")).unwrap(), 1).unwrap());
    for (script, path, digits, expected) in [
        ("put m.ko root/lib/m.ko", "/lib/m.ko", ID, "cold+4"),
        ("put m.ko root/lib/m.ko", "/lib/m.ko", "", "cold+4"),
        ("put m.ko root/lib/m.ko", "/lib/m.ko", OTHER_ID, "other-build"),
        ("put m.ko root/lib/m.ko", "/lib/m.ko.xz", ID, "cold+4"),
        ("put m.ko root/usr/lib/debug/lib/m.ko", "/lib/m.ko.xz", ID, "cold+4"),
        ("put m.ko.zst cache/lib/m.ko.zst/$ID/elf", "/lib/m.ko.zst", ID, "cold+4"),
        ("put m.ko.gz root/lib/m.ko.gz", "/lib/m.ko.gz", ID, "cold+4"),
    ] {
        scene.sh(&format!("rm -r root cache; mkdir root cache; {script}"));
        let functions = load(&scene.symfs(), &module(path, digits, MODULE));
        assert_eq!(describe(&functions, MODULE + 36), expected, "{script}");
    }
    let own = |digits| load(&scene.search(), &module(scene.at("m.ko"), digits, MODULE));
    assert_eq!(describe(&own(ID), MODULE + 19), "hot+19");
    assert_eq!(describe(&own(""), MODULE + 19), "no-kernel-symbols");
}
