//! Files as running processes see them.

use std::{
    fs,
    io::Read,
    process::{Child, Command, Stdio},
};

use super::{PROGRAM, Workshop, can_run, resolve};
use crate::base::{FileId, Process};

/// A build of `PROGRAM` that has reached `main`, and waits for its input to close.
struct Running(Child);

impl Running {
    fn start(shop: &Workshop, name: &str) -> Self {
        Self::spawn(&mut Command::new(shop.path(name)))
    }

    fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        Self(child)
    }

    fn process(&self) -> Process {
        Process(self.0.id())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.wait();
    }
}

fn identity(shop: &Workshop, name: &str) -> FileId {
    FileId::of(&fs::metadata(shop.path(name)).unwrap())
}

#[test]
fn a_replaced_executable_is_found_as_each_process_runs_it() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run("gcc -O2 a.c -o app; ln -s app server");
    let (old, old_file) = (Running::start(&shop, "server"), identity(&shop, "app"));
    shop.run("gcc -O0 a.c -o new; mv new app");
    let (new, new_file) = (Running::start(&shop, "server"), identity(&shop, "app"));
    for text in ["app:work", "server:work", &shop.spec("server:work")] {
        let resolved = resolve(text, &[old.process(), new.process(), old.process()]).unwrap();
        let [first, second] = &resolved.functions[..] else { panic!("{resolved:?}") };
        assert_eq!([first.binary.identity(), second.binary.identity()], [old_file, new_file]);
        assert_eq!(first.name, format!("work [pid {}]", old.process()));
        assert_eq!(first.shared_name, "work");
        assert_eq!((&*first.file_name, resolved.notes.len()), ("app", 0));
    }
}

#[test]
fn a_process_is_read_after_its_first_thread_has_ended() {
    let source = r#"#include <pthread.h>
        #include <unistd.h>
        pthread_t first;
        void *work(void *c) { pthread_join(first, 0); write(1, "", 1); read(0, &c, 1); return 0; }
        int main(void) {
            pthread_t other; first = pthread_self();
            pthread_create(&other, 0, work, 0); pthread_exit(0);
        }"#;
    let shop = Workshop::with(&[("a.c", source)]);
    shop.run("gcc -pthread a.c -o app");
    let resolved = resolve("app:work", &[Running::start(&shop, "app").process()]).unwrap();
    assert_eq!(resolved.functions[0].binary.identity(), identity(&shop, "app"));
}

#[test]
fn a_library_is_found_by_its_short_name() {
    let shop = Workshop::with(&[("a.c", PROGRAM), ("b.c", "int extra(void) { return 1; }")]);
    shop.run(
        "gcc -shared -fPIC b.c -o libextra.so.1.2; cp libextra.so.1.2 unused.so
         gcc a.c -Wl,--no-as-needed $PWD/libextra.so.1.2 -o app",
    );
    let (running, file) = (Running::start(&shop, "app"), identity(&shop, "libextra.so.1.2"));
    let processes = [running.process()];
    let found = || resolve("libextra:extra", &processes);
    assert_eq!(found().unwrap().functions[0].binary.identity(), file);
    assert!(resolve("libextra:extra", &[]).unwrap_err().to_string().contains("give its path"));
    let unused = resolve(&shop.spec("unused.so:extra"), &processes).unwrap();
    assert!(unused.notes[0].contains("has not loaded"));

    shop.run("rm libextra.so.1.2");
    // Only root may follow the links in `map_files`.
    match found() {
        Ok(resolved) => assert_eq!(resolved.functions[0].binary.identity(), file),
        Err(error) => assert!(error.to_string().contains("run as root to reach it"), "{error}"),
    }
}

#[test]
fn the_c_library_is_the_one_that_programs_load() {
    let file = |processes: &[Process]| {
        resolve("libc:getpid", processes).unwrap().functions[0].binary.identity()
    };
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run("gcc a.c -o app");
    assert_eq!(file(&[]), file(&[Running::start(&shop, "app").process()]));
}

#[test]
fn an_ifunc_is_followed_to_what_the_process_chose() {
    let source = r#"static int slow(int x) { return x + 1; } static int fast(int x) { return ++x; }
        static void *pick(void) { return 1 ? fast : slow; }
        int sum(int) __attribute__((ifunc("pick"))); int use(void) { return sum(1); }"#;
    let shop = Workshop::with(&[("a.c", PROGRAM), ("b.c", source)]);
    for flags in ["-pie -fPIE", "-no-pie", "-static"] {
        shop.run(&format!("gcc {flags} a.c b.c -o app"));
        let resolved = resolve("app:sum", &[Running::start(&shop, "app").process()]).unwrap();
        assert_eq!([resolved.functions[0].start], shop.addresses("app", "fast")[..]);
        assert!(resolved.notes[0].starts_with("sum is an IFUNC that chose fast"));
    }
}

#[test]
fn paths_are_those_of_the_process() {
    if !can_run("unshare --map-root-user --mount mount --bind /usr /usr") {
        return;
    }
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run(
        "mkdir inside outside; gcc -static a.c -o inside/app; cp inside/app inside/idle
         cp inside/app outside/app; ln -s /app inside/link",
    );
    for (script, text, file, notes) in [
        ("mount --bind inside outside; exec outside/app", shop.spec("outside/app:work"), "app", 0),
        (
            "mount --bind inside outside; exec outside/app",
            shop.spec("outside/idle:work"),
            "idle",
            1,
        ),
        ("exec unshare --root=inside /app", "/link:work".to_owned(), "app", 0),
    ] {
        let arguments = ["--map-root-user", "--mount", "sh", "-ec", script];
        let running = Running::spawn(Command::new("unshare").args(arguments).current_dir(&shop.0));
        let resolved = resolve(&text, &[running.process()]).unwrap();
        assert_eq!(
            resolved.functions[0].binary.identity(),
            identity(&shop, &format!("inside/{file}"))
        );
        assert_eq!(resolved.notes.len(), notes, "{text}: {:?}", resolved.notes);
    }
}

#[test]
fn an_absent_process_is_an_error() {
    let error = resolve("libc:getpid", &[Process(u32::MAX)]).unwrap_err();
    assert!(error.to_string().contains("there is no process"));
}
