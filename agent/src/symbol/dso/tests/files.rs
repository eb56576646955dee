//! Which file gives the names.

use super::*;

/// `p` has `$ID` and was installed as `/opt/p`. `other` is another build of it.
fn built() -> (Scene, u64) {
    let scene = Scene::new();
    scene.sh("gcc -g -Wl,--build-id=0x$ID p.c -o p
        objcopy --only-keep-debug p p.debug; strip p -o bare
        gcc -Dhidden=wrong -Wl,--build-id=0x$OTHER_ID p.c -o other");
    let hidden = scene.offset("", "p", "hidden");
    (scene, hidden)
}

fn recorded(path: &str, digits: &str) -> Dso {
    Dso::File { path: path.into(), build_id: id(digits) }
}

#[test]
fn every_place_is_searched_for_the_recorded_build() {
    let (scene, hidden) = built();
    let entry = "mkdir -p cache/.build-id/01; ln -s ../../elsewhere/$ID cache/$LINK";
    let linked = "objcopy --add-gnu-debuglink=p.debug bare linked; put linked root/opt/p";
    let stripped = &format!("p:{hidden:#x}+0");
    for (script, expected) in [
        ("", "file-missing"),
        ("put p root/opt/p", "hidden+0"),
        ("put p root/p", "hidden+0"),
        ("put p root/srv/q; ln -s /srv root/opt; ln -s /opt/q root/srv/p", "hidden+0"),
        ("put other root/opt/p", "other-build"),
        ("objcopy -R .note.gnu.build-id p q; put q root/opt/p", "other-build"),
        ("put bare root/opt/p", stripped),
        ("put bare root/opt/p; put other root/usr/lib/debug/$LINK.debug", stripped),
        ("put bare root/opt/p; put p.debug root/usr/lib/debug/$LINK.debug", "hidden+0"),
        ("put other root/opt/p; put p.debug root/usr/lib/debug/$LINK.debug", "hidden+0"),
        (&format!("{linked}; put p.debug root/opt/p.debug"), "hidden+0"),
        (&format!("{linked}; put other root/opt/p.debug"), stripped),
        (
            &format!("{linked}; put other root/opt/p.debug; put p.debug root/opt/.debug/p.debug"),
            "hidden+0",
        ),
        (&format!("{linked}; put p.debug root/usr/lib/debug/opt/p.debug"), "hidden+0"),
        (&format!("{entry}; put p cache/elsewhere/$ID"), "hidden+0"),
        (&format!("{entry}; put p cache/elsewhere/$ID/elf; put other root/opt/p"), "hidden+0"),
        (&format!("{entry}; put other cache/elsewhere/$ID/elf"), "other-build"),
        ("put bare cache/opt/p/$ID/elf; put p.debug cache/opt/p/$ID/debug", "hidden+0"),
        ("put bare root/opt/p; put p cache/opt/p/$ID/elf", "hidden+0"),
        ("put p.c root/opt/p; put p cache/opt/p/$ID/elf", "hidden+0"),
    ] {
        scene.sh(&format!("rm -r root cache; mkdir root cache; {script}"));
        let functions = load(&scene.symfs(), &recorded("/opt/p", ID));
        assert_eq!(describe(&functions, hidden), expected, "{script}");
        assert!(!functions.is_unverified());
    }
}

#[test]
fn a_debug_file_alone_serves_where_its_layout_is_sure() {
    let scene = Scene::new();
    for tools in toolchains() {
        for (flags, expected) in [
            ("-pie", "hidden+0"),
            ("-no-pie", "hidden+0"),
            ("-Wl,-z,separate-code", "hidden+0"),
            ("-Wl,-z,noseparate-code", "hidden+0"),
            ("-Wl,--section-start=.text=0x900000", "only-debug-file"),
        ] {
            scene.sh(&format!(
                "{tools}gcc -g {flags} -Wl,--build-id=0x$ID p.c -o p
                {tools}objcopy --only-keep-debug p d; put d root/usr/lib/debug/$LINK.debug"
            ));
            let functions = load(&scene.symfs(), &recorded("/opt/p", ID));
            let hidden = scene.offset(tools, "p", "hidden");
            assert_eq!(describe(&functions, hidden), expected, "{tools} {flags}");
        }
    }
}

#[test]
fn a_debug_link_without_a_build_id_is_checked_by_its_sum() {
    let scene = Scene::new();
    scene.sh("gcc -g -Wl,--build-id=none p.c -o p; objcopy --only-keep-debug p p.debug
        objcopy -S --add-gnu-debuglink=p.debug p bare");
    let hidden = scene.offset("", "p", "hidden");
    assert_eq!(describe(&scene.functions("bare"), hidden), "hidden+0");
    scene.sh("echo >> p.debug");
    assert_eq!(describe(&scene.functions("bare"), hidden), format!("bare:{hidden:#x}+0"));
}

#[test]
fn short_build_ids_match_with_and_without_padding() {
    let (scene, short) = (Scene::new(), &ID[..16]);
    let padded = format!("{short:0<40}");
    scene.sh(&format!("gcc -Wl,--build-id=0x{short} p.c -o p"));
    let hidden = scene.offset("", "p", "hidden");
    for (in_recording, in_cache) in [(short, &*padded), (&padded, short), (&padded, &padded)] {
        scene.sh(&format!("rm -r cache; put p cache/opt/p/{in_cache}/elf"));
        let functions = load(&scene.symfs(), &recorded("/opt/p", in_recording));
        assert_eq!(describe(&functions, hidden), "hidden+0");
    }
    scene.sh("put p root/opt/p");
    assert_eq!(describe(&load(&scene.symfs(), &recorded("/opt/p", ID)), hidden), "other-build");
    assert_eq!((id(""), id("0000")), (None, None));
}

#[test]
fn without_a_build_id_a_file_must_be_plausible() {
    let (scene, hidden) = built();
    scene.sh("put p root/usr/bin/p");
    let name = |search: &SearchPaths, path: &str, host: &RecordingHost| {
        let functions = DsoLoader::open(search).unwrap().load(&recorded(path, ""), host);
        assert_eq!(functions.is_unverified(), functions.find(hidden).is_ok());
        describe(&functions, hidden)
    };
    let own = scene.at("p").display().to_string();
    let far = RecordingHost { name: Some("not this host".into()), ..RecordingHost::default() };
    let near = RecordingHost {
        name: Some(scene.sh("uname -n").trim().into()),
        ..RecordingHost::default()
    };
    let foreign =
        RecordingHost { architecture: Some("riscv64".into()), ..RecordingHost::default() };
    assert_eq!(name(&scene.search(), &own, &far), "hidden+0");
    assert_eq!(name(&scene.search(), &own, &foreign), "other-architecture");
    assert_eq!(name(&scene.search(), &format!("{own} (deleted)"), &near), "file-missing");
    assert_eq!(name(&scene.search(), "/usr/bin/no such file", &far), "other-host");
    assert_eq!(name(&scene.search(), "/usr/bin/no such file", &near), "file-missing");
    assert_eq!(name(&scene.symfs(), "/usr/bin/p", &far), "hidden+0");
}

#[test]
fn nothing_outside_symfs_is_read() {
    let (scene, hidden) = built();
    // Within the root this link leads to itself, and outside of it to the file.
    scene.sh("ln -s ../p root/up; mkdir -p root$PWD; ln -s $PWD/p root$PWD/p");
    for path in ["/../p", "../p", "/up", scene.at("p").to_str().unwrap()] {
        for digits in ["", ID] {
            let functions = load(&scene.symfs(), &recorded(path, digits));
            assert_eq!(describe(&functions, hidden), "file-missing", "{path}");
        }
    }
}

#[test]
fn the_vdso_comes_only_from_its_build_id() {
    let (scene, hidden) = built();
    let name =
        |digits| describe(&load(&scene.search(), &Dso::Vdso { build_id: id(digits) }), hidden);
    scene.sh("put p cache/[vdso]/$ID/vdso");
    assert_eq!([ID, OTHER_ID, ""].map(name), ["hidden+0", "no-vdso", "no-vdso"]);
}

#[test]
fn the_running_vdso_serves_only_a_recording_of_the_running_kernel() {
    use crate::symbol::{RecordingHost, running_vdso};

    let (here, own) = (RecordingHost::running(), BuildId::of_image(&running_vdso().unwrap()));
    let upgraded = RecordingHost { release: Some("0.1".into()), ..here.clone() };
    assert_eq!([&here, &upgraded].map(|host| host.running_vdso_id(None)), [own.clone(), None]);
    let running = BuildId::of_running_kernel();
    assert_eq!(here.running_vdso_id(id(OTHER_ID).as_ref()).is_none(), running.is_some());

    let functions = load(&Scene::new().search(), &Dso::Vdso { build_id: own });
    let mut places = (0..running_vdso().unwrap().len() as u64).step_by(4);
    assert!(places.any(|place| describe(&functions, place).contains("clock_getres")));
}

#[test]
fn stripped_code_is_named_by_minidebuginfo_or_else_as_it_can_be_probed() {
    let scene = Scene::new();
    scene.sh(
        "gcc -O2 p.c -o full; objcopy -S full bare; objcopy --only-keep-debug full mini; xz mini
         objcopy --add-section .gnu_debugdata=mini.xz bare packed",
    );
    let place = scene.offset("", "full", "hidden");
    let address = scene.sh("nm full | sed -n 's/^0*\\(.*\\) t hidden$/\\1/p'");
    assert_eq!(
        describe(&scene.functions("bare"), place + 1),
        format!("bare:0x{}+1", address.trim())
    );
    assert_eq!(describe(&scene.functions("packed"), place + 1), "hidden+1");
}

#[test]
fn a_file_or_its_debug_file_directly_in_symfs_serves_without_a_build_id() {
    for copy in
        ["cp full root/p", "objcopy -S full root/p; objcopy --only-keep-debug full root/p.debug"]
    {
        let scene = Scene::new();
        scene.sh(&format!("gcc -O2 p.c -o full; {copy}"));
        let functions =
            load(&scene.symfs(), &Dso::File { path: "/opt/far/p".into(), build_id: None });
        assert_eq!(describe(&functions, scene.offset("", "full", "hidden")), "hidden+0", "{copy}");
    }
}
