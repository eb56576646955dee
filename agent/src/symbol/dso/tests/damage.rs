//! Files and flags of the wrong kind.

use super::*;

#[test]
fn other_kinds_of_file_get_a_reason() {
    let scene = Scene::new();
    scene.sh("gcc p.c -o p; head -c 3000 p > cut; : > empty; mkfifo fifo
        objcopy -I binary -O elf32-little p.c narrow; objcopy -I binary -O elf64-big p.c big");
    for (name, expected) in [
        ("fifo", Unknown::FileMissing),
        ("root", Unknown::FileMissing),
        ("empty", Unknown::Damaged),
        ("cut", Unknown::Damaged),
        ("p.c", Unknown::Damaged),
        ("narrow", Unknown::Unsupported),
        ("big", Unknown::Unsupported),
    ] {
        assert_eq!(scene.functions(name).find(0x1000), Err(expected), "{name}");
    }
}

#[test]
fn wrong_flags_name_the_cause_and_the_remedy() {
    let (scene, none) = (Scene::new(), SearchPaths::default);
    scene.sh("mkfifo fifo");
    let at = |name| Some(scene.at(name));
    for (search, cause, remedy) in [
        (SearchPaths { symfs: at("absent"), ..none() }, "cannot read --symfs", "a directory"),
        (SearchPaths { symfs: at("p.c"), ..none() }, "wrong kind", "a directory"),
        (SearchPaths { buildid_dir: at("p.c"), ..none() }, "--buildid-dir", "a directory"),
        (SearchPaths { kallsyms: at("p.c"), ..none() }, "wrong kind", "/proc/kallsyms"),
        (SearchPaths { kallsyms: at("fifo"), ..none() }, "wrong kind", "/proc/kallsyms"),
        (SearchPaths { vmlinux: at("p.c"), ..none() }, "wrong kind", "uncompressed"),
    ] {
        let error = DsoLoader::open(&search).err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains(remedy), "{error}");
    }
}

#[test]
fn damaged_files_never_panic() {
    let scene = Scene::new();
    scene.sh("gcc -Wl,--build-id=0x$ID,-z,noseparate-code p.c -o p; gcc -c p.c -o p.o
        objcopy --only-keep-debug p p.debug");
    let start = crate::base::Address(u64::MAX << 12);
    let origins = [
        Dso::File { path: "/m.ko".into(), build_id: None },
        Dso::Module { path: "/m.ko".into(), build_id: None, start, kernel: None },
    ];
    let (loader, mut random) =
        (DsoLoader::open(&scene.symfs()).unwrap(), fastrand::Rng::with_seed(1));
    let (mut named, mut damaged) = (0, 0);
    for name in ["p", "p.o", "p.debug"] {
        let intact = fs::read(scene.at(name)).unwrap();
        for _ in 0..300 {
            let mut bytes = intact.clone();
            for _ in 0..30 {
                let word = [0, 1, u64::MAX, random.u64(..), random.u64(..4096)][random.usize(..5)];
                let at = random.usize(..bytes.len() / 8) * 8;
                bytes[at..at + 8].copy_from_slice(&word.to_le_bytes());
            }
            scene.write("root/m.ko", bytes);
            for dso in &origins {
                let functions = loader.load(dso, &RecordingHost::default());
                damaged += usize::from(functions.find(0) == Err(Unknown::Damaged));
                let places = (0..4096).step_by(64).flat_map(|place| [place, start.0 + place]);
                named += places.filter(|&place| describe(&functions, place).contains('+')).count();
            }
        }
    }
    assert!(named > 0 && damaged > 0, "{named} named, {damaged} damaged");
}
