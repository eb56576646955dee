use super::*;
use crate::base::Address;

pub const TEXT: u64 = 0xffff_8000_8000_0000;
pub const MODULE: u64 = 0xffff_8000_7a00_0000;
const PROGRAM: u64 = 0xffff_8000_8200_0100;
const MOVED: u64 = TEXT - 0x20_0000;
pub const KALLSYMS: &str = "\
    ffff800080000000 T _text\n\
    ffff800080010000 T first\n\
    ffff800080010000 T __irqentry_text_start\n\
    ffff800080020000 T memcpy\n\
    ffff800080020000 T __pi_memcpy\n\
    ffff800081000000 D jiffies\n\
    ffff80007a000040 t dm_last\t[dm_crypt]\n\
    ffff80007a000000 t $x\t[dm_crypt]\n\
    ffff80007a000008 t dm_first\t[dm_crypt]\n\
    ffff800082000100 t bpf_prog_3b185187f1855c4c_lb\t[bpf]\n";

fn kernel(digits: &str, text: Option<u64>) -> Dso {
    Dso::Kernel { build_id: id(digits), anchor: text.map(|at| ("_text".into(), Address(at))) }
}

#[test]
fn a_list_from_another_boot_names_only_the_kernel_itself() {
    let scene = Scene::new();
    let search = SearchPaths { kallsyms: Some(scene.at("list")), ..scene.search() };
    for text in [KALLSYMS.into(), format!("\u{feff}{}", KALLSYMS.replace('\n', " \r\n"))] {
        scene.write("list", text);
        for (anchor, place, expected) in [
            (Some(TEXT), TEXT + 0x1_fffc, "first+65532"),
            (Some(TEXT), TEXT + 0x2_0004, "memcpy+4"),
            (Some(TEXT), TEXT + 0x100_0000, "no-symbol"),
            (Some(TEXT), PROGRAM, "lb+0"),
            (Some(MOVED), MOVED + 0x1_0004, "first+4"),
            (Some(MOVED), PROGRAM, "other-boot"),
            (Some(MOVED), PROGRAM - (TEXT - MOVED), "other-boot"),
            (Some(MOVED), MODULE + 8, "other-boot"),
            (Some(TEXT + 8), TEXT + 0x1_0008, "other-build"),
            (Some(0), TEXT + 0x1_0004, "first+4"),
            (None, TEXT + 0x1_0004, "first+4"),
        ] {
            assert_eq!(describe(&load(&search, &kernel(ID, anchor)), place), expected);
        }
    }
    scene.write("list", "0000000000000000 T _text\n0000000000000000 T first\n");
    assert_eq!(describe(&load(&search, &kernel(ID, Some(TEXT))), TEXT), "kptr-restrict");
}

#[test]
fn a_cached_list_needs_the_build_id_and_an_anchor() {
    let scene = Scene::new();
    scene.write("list", KALLSYMS);
    for entry in ["$ID/kallsyms", "$ID"] {
        scene.sh(&format!("rm -r cache; put list cache/[kernel.kallsyms]/{entry}"));
        for (dso, place, expected) in [
            (kernel(ID, Some(MOVED)), MOVED + 0x1_0000, "first+0"),
            (kernel(ID, Some(TEXT)), PROGRAM, "no-symbol"),
            (kernel(ID, Some(0)), TEXT, "kptr-restrict"),
            (kernel(ID, None), TEXT, "other-boot"),
            (kernel(OTHER_ID, Some(TEXT)), TEXT, "no-kernel-symbols"),
            (kernel("", Some(TEXT)), TEXT, "no-kernel-symbols"),
        ] {
            let functions = load(&scene.search(), &dso);
            assert_eq!(describe(&functions, place), expected, "{dso:?}");
            assert!(!functions.is_unverified());
        }
    }
}

#[test]
fn a_vmlinux_is_checked_and_moved_to_the_anchor() {
    let scene = Scene::new();
    scene.write("k.s", ".globl _text; _text: .skip 64; schedule: .skip 64; .size schedule, 64\n");
    scene.write("list", KALLSYMS);
    scene.sh("as k.s -o k.o; ld -e _text -Ttext=0xffff800080000000 --build-id=0x$ID k.o -o vmlinux
        nm -n vmlinux > System.map");
    let named = SearchPaths { vmlinux: Some(scene.at("vmlinux")), ..scene.search() };
    let name = |search: &SearchPaths, digits, anchor| {
        let host = RecordingHost { release: Some("6.1.0".into()), ..RecordingHost::default() };
        describe(&DsoLoader::open(search).unwrap().load(&kernel(digits, anchor), &host), MOVED + 68)
    };
    assert_eq!(name(&named, ID, Some(MOVED)), "schedule+4");
    assert_eq!(name(&named, "", Some(MOVED)), "schedule+4");
    assert_eq!(name(&named, ID, Some(0)), "kptr-restrict");
    assert_eq!(name(&named, OTHER_ID, Some(MOVED)), "other-build");
    let map = SearchPaths { kallsyms: Some(scene.at("System.map")), ..scene.search() };
    assert_eq!(name(&map, ID, Some(MOVED)), "schedule+4");

    scene.sh("put vmlinux root/usr/lib/debug/boot/vmlinux-6.1.0");
    assert_eq!(name(&scene.symfs(), ID, Some(MOVED)), "schedule+4");
    assert_eq!(name(&scene.symfs(), OTHER_ID, Some(MOVED)), "no-kernel-symbols");
    scene.sh("put list cache/[kernel.kallsyms]/$OTHER_ID/kallsyms");
    assert_eq!(name(&named, OTHER_ID, Some(MOVED)), "_text+68");
}
