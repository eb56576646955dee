//! A live run and a recording give one place the same name.

use std::{
    io::{BufRead, BufReader},
    os::unix::ffi::OsStrExt,
    path::Path,
    process::Stdio,
};

use super::*;
use crate::{
    base::{Address, Process, Ticks},
    symbol::{LiveSymbolizer, MappingFilter, ProcMaps, Symbolizer, VDSO_NAME, running_vdso},
};

/// Prints where some of its code is, and then waits for the end of its input.
const WORKLOAD: &str = r#"
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    #include <sys/mman.h>
    #include <unistd.h>
    void camlList__map_12(void) {}
    asm(".text; untyped: nop; nop; nop; nop");
    extern char untyped[];
    int main(void) {
        const char *names[] = { "free", "open", "puts", "raise" };
        for (int i = 0; i < 4; i++) printf("%p %s\n", dlsym(RTLD_DEFAULT, names[i]), names[i]);
        printf("%p List.map_12\n%p untyped\n", camlList__map_12, untyped);
        printf("%p getchar@plt\n", (char *)main + STUB);

        void *vdso = dlopen("linux-vdso.so.1", RTLD_NOW | RTLD_NOLOAD);
        void *time = dlsym(vdso, "__kernel_clock_getres");
        if (time) printf("%p __kernel_clock_getres\n", time);
        else printf("%p clock_getres\n", dlsym(vdso, "__vdso_clock_getres"));

        int file = memfd_create("jit", 0);
        ftruncate(file, 4096);
        void *jitted = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
        char path[64];
        sprintf(path, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(path, "w");
        fprintf(map, "%p 10 old\n%p 10 JS:*parse @app.js\n", jitted, jitted);
        fclose(map);
        printf("%p JS:*parse @app.js\n\n", jitted);
        fflush(stdout);
        getchar();
        return unlink(path);
    }
"#;

#[test]
fn a_running_process_and_its_recording_have_the_names_of_the_source() {
    let scene = Scene::new();
    scene.write("w.c", WORKLOAD);
    scene.sh("gcc -DSTUB=0 w.c -o w");
    let [main, stub] = ["main", "getchar@plt"].map(|label| scene.offset("", "w", label) as i64);
    scene.sh(&format!("gcc -DSTUB={} w.c -o w", stub - main));
    let vdso = running_vdso().unwrap();
    let build_id = BuildId::of_image(&vdso).unwrap();
    crate::symbol::Cache(scene.at("cache")).keep(VDSO_NAME, &build_id, "vdso", &vdso).unwrap();

    let mut command = Command::new(scene.at("w"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    assert_eq!(lines.len(), 9);
    let (process, mut spaces) = (Process(child.id()), LiveSymbolizer::default());
    let maps = ProcMaps::of(process).unwrap();
    for (address, expected) in lines.iter().map(|line| line.split_once(' ').unwrap()) {
        let address = Address(u64::from_str_radix(&address[2..], 16).unwrap());
        let location = spaces.locate(process, address, Ticks(0));
        assert_eq!(spaces.location(location).to_string().rsplit_once(" [").unwrap().0, expected);

        let mapping =
            maps.lines(MappingFilter::Code).find(|it| it.range.contains(&address)).unwrap();
        let offset = address.0 - mapping.range.start.0 + mapping.file_offset;
        let (dso, place) = match mapping.name {
            b"[vdso]" => (Dso::Vdso { build_id: Some(build_id.clone()) }, offset),
            _ if mapping.is_anonymous() => (Dso::Jit(process), address.0),
            name => {
                let path = Path::new(std::ffi::OsStr::from_bytes(name)).into();
                (Dso::File { path, build_id: None }, offset)
            }
        };
        assert_eq!(load(&scene.search(), &dso).name_at(place).as_deref(), Some(expected));
    }
    drop(child.stdin.take());
    assert!(child.wait().unwrap().success());
}

#[test]
fn stripped_go_has_its_names_either_way() {
    if !recording::can_run("go version") {
        return;
    }
    let scene = Scene::new();
    scene.write("g.go", "package main\n//go:noinline\nfunc work() {}\nfunc main() { work() }\n");
    scene.sh("GOCACHE=${GOCACHE:-$PWD/cache} go build -o g g.go; strip g -o bare");
    let place = scene.offset("", "g", "main.work");
    assert_eq!(describe(&scene.functions("bare"), place), "main.work+0");
    let live = OpenDso::open(&scene.at("bare"), Path::new("/")).unwrap();
    assert_eq!(live.function_at(place).as_deref(), Some("main.work"));
}

#[test]
fn a_map_is_followed_as_it_grows_and_when_it_is_written_anew() {
    let scene = Scene::new();
    scene.write("map", "");
    let file = fs::File::open(scene.at("map")).unwrap();
    let mut map = crate::symbol::perf_map::GrowingMap::default();
    for (script, expected) in [
        ("echo 1000 10 first >map", Some("first")),
        ("printf '1000 10 sec' >>map", Some("first")),
        ("echo ond >>map", Some("second")),
        ("echo 1000 10 anew >map", Some("anew")),
        ("(echo 1000 10 again; echo 2000 10 and longer) >map", Some("again")),
        ("seq 100 >>map", None),
    ] {
        scene.sh(script);
        map.update(&file, 100).unwrap();
        assert_eq!(map.table.find(0x1000).map(|it| map.table.name(it)).as_deref(), expected);
    }
}
