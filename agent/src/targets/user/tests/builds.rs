//! Programs as distributions and containers ship them.

use std::path::Path;

use super::*;
use crate::{disassembly::resolver_choices, symbol::Binary, targets::Exits};

#[test]
fn minidebuginfo_names_what_was_stripped() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run(
        "gcc -O2 -g a.c -o full; objcopy --only-keep-debug full mini; strip -g mini; xz mini
         objcopy -S --add-section .gnu_debugdata=mini.xz full a",
    );
    assert_eq!(shop.starts("a:hidden"), shop.addresses("full", "hidden"));
}

#[test]
fn stripped_go_with_c_has_each_function_once() {
    const SOURCE: &str = "package main
        // int twice(int x) { return 2 * x; }
        import \"C\"
        //go:noinline
        func work(x int) int { return int(C.twice(C.int(x))) + 1 }
        func main() { println(work(1)) }";
    let shop = Workshop::with(&[("a.go", SOURCE)]);
    for mode in ["exe", "pie"].into_iter().filter(|_| can_run("go version")) {
        shop.run(&format!(
            "CGO_ENABLED=1 go build -buildmode={mode} -o full a.go; objcopy -S full a"
        ));
        assert_eq!(shop.starts("a:main.work"), shop.addresses("full", "main.work"), "{mode}");
        // Assembly calls this one through a wrapper.
        assert_eq!(
            shop.starts("a:runtime.newproc"),
            shop.addresses("full", "runtime.newproc"),
            "{mode}"
        );
    }
}

#[test]
fn assembly_without_a_size_ends_where_its_code_does() {
    // The table's bytes read as returns.
    let (copy, table) = if cfg!(target_arch = "aarch64") {
        ("cbz x0, 1f; ret; 1: ret", ".word 0xd65f03c0")
    } else {
        ("test %edi, %edi; jz 1f; ret; 1: ret", ".byte 0xc3")
    };
    let source = format!(".globl copy; .type copy, %function; copy: {copy}; {table}\n");
    let shop = Workshop::with(&[("a.s", &source)]);
    shop.run("gcc -shared -nostdlib a.s -o a");
    let exits = &shop.resolve("a:copy").functions[0].exits;
    assert!(matches!(exits, Exits::Instructions(exits) if exits.len() == 2), "{exits:?}");
}

#[test]
fn libc_is_musl_for_a_command_that_was_built_with_it() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    if can_run("musl-gcc --version") {
        shop.run("musl-gcc a.c -o a");
        let path_with = |program: Option<&Path>| {
            let lookup = FunctionLookup { limit: 8, program, ..FunctionLookup::default() };
            let found = resolve_all(&[UserSpec::parse("libc:memset").unwrap()], &lookup).unwrap();
            found.functions[0].binary.path().display().to_string()
        };
        assert!(path_with(Some(&shop.path("a"))).contains("musl"));
        assert!(!path_with(None).contains("musl"));
    }
}

#[test]
fn a_function_of_libpthread_is_found_in_libc() {
    let found = resolve("libpthread:pthread_create", &[]).unwrap();
    assert_eq!(found.functions[0].file_name, "libc.so.6");
}

#[test]
fn an_ifunc_of_the_c_library_is_what_this_process_calls() {
    let found = &resolve("libc:memchr", &[]).unwrap().functions[0];
    let offset = found.binary.offset_of(found.start).unwrap();
    let called = nix::libc::memchr as *const () as u64;
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let base = maps.lines().find(|line| line.ends_with("/libc.so.6")).unwrap();
    assert_eq!(offset, called - u64::from_str_radix(base.split('-').next().unwrap(), 16).unwrap());
}

#[test]
fn a_resolvers_choices_are_found_without_a_function_that_it_passes_on() {
    const SOURCE: &str = "extern int mode; void once(void (*)(void));
        __attribute__((noipa)) static void init(void) { mode = 2; }
        static int slow(int x) { return x + 1; } static int fast(int x) { return x + 2; }
        static int odd(int x) { return x + 3; }
        static void *pick(void) { once(init); return mode > 5 ? odd : mode ? fast : slow; }
        int sum(int) __attribute__((ifunc(\"pick\")));";
    let shop = Workshop::with(&[("a.c", SOURCE)]);
    shop.run("gcc -O2 -shared -fPIC a.c -o a.so");
    let binary = Binary::open(&shop.path("a.so"), Path::new("/")).unwrap();
    let mut expected = ["slow", "fast", "odd"].map(|name| shop.addresses("a.so", name)[0]);
    expected.sort();
    assert_eq!(resolver_choices(&binary, shop.addresses("a.so", "pick")[0]), expected);
}

#[test]
fn brackets_are_not_taken_for_a_sign_of_stripping() {
    let error = resolve("libc:str[cl]*", &[]).unwrap_err().to_string();
    assert!(error.contains("only * and ? are wildcards"), "{error}");
}
