//! Names in C, C++ and Rust, and what is said when they cannot be probed.

use super::{PROGRAM, Workshop};
use crate::targets::user::{
    Exits, FunctionLookup, UserSpec, list, resolve::Resolved, tests::resolve_all,
};

const IFUNC: &str = r#"
    __attribute__((noipa)) static int sum_plain(int x) { return x + 1; }
    static void *pick(void) { return sum_plain; }
    int sum(int) __attribute__((ifunc("pick")));
    int main(int n, char **v) { return sum(n); }
"#;

const INLINED: &str = r"
    volatile int sink;
    static inline __attribute__((always_inline)) void gone(int x) { sink = x; }
    void both(int x) { sink += x; }
    int main(int n, char **v) { gone(n); both(n); both(sink); }
";

fn names(resolved: &Resolved) -> Vec<&str> {
    let mut names: Vec<_> = resolved.functions.iter().map(|function| &*function.name).collect();
    names.sort_unstable();
    names
}

#[test]
fn cpp_overloads_and_instances_are_each_a_target() {
    let source = "namespace geo {
        int area(int x) { return x; }
        int area(int x, char y) { return x * y; }
        template <class T> T twice(T x) { return x + x; }
        }
        int main() { return geo::twice(1) + geo::twice(1L); }";
    let shop = Workshop::with(&[("a.cc", source)]);
    shop.run("g++ a.cc -o app");
    assert_eq!(names(&shop.resolve("app:geo::area")), ["geo::area(int)", "geo::area(int, char)"]);
    assert_eq!(shop.starts("app:area(int,char)"), shop.addresses("app", "geo::area(int, char)"));
    assert_eq!(
        names(&shop.resolve("app:twice")),
        ["geo::twice<int>(int)", "geo::twice<long>(long)"]
    );
    assert_eq!(
        shop.starts("app:twice<long>"),
        shop.addresses("app", "long geo::twice<long>(long)")
    );
    shop.assert_refuses("app:geo::twcie", "near names: geo::twice<int>(int)");
    shop.assert_refuses("app:geo::area(float)", "near names: geo::area(int), geo::area(int, char)");
}

#[test]
fn rust_instances_get_distinct_names_that_choose_them() {
    let source = "mod m { pub fn same<T>(x: T) -> T { x } }
        fn main() { m::same(1_u8); m::same(1_u64); }";
    let shop = Workshop::with(&[("app.rs", source)]);
    for flags in ["", "-C symbol-mangling-version=v0"] {
        shop.run(&format!("rustc -C prefer-dynamic {flags} app.rs"));
        let resolved = shop.resolve("app:m::same");
        assert_eq!(resolved.functions.len(), 2);
        shop.assert_refuses("app:m::sane", "near names: app::m::same");
        for function in resolved.functions {
            assert!(function.name.starts_with("app::m::same"), "{}", function.name);
            assert_eq!(shop.starts(&format!("app:{}", function.name)), [function.start]);
        }
    }
}

#[test]
fn statics_with_one_name_are_chosen_by_address() {
    let other = "static int hidden(void) { return 3; } int other(void) { return hidden(); }";
    let shop = Workshop::with(&[("a.c", PROGRAM), ("b.c", other)]);
    shop.run("gcc a.c b.c -o app");
    for address in shop.addresses("app", "hidden") {
        shop.assert_refuses("app:hidden", &format!("hidden@{:#x}", address.0));
        assert_eq!(names(&shop.resolve(&format!("app:{:#x}", address.0))), ["hidden"]);
    }
}

#[test]
fn the_default_version_is_preferred() {
    let source = r#"int old(void) { return 1; } int new(void) { return 2; }
        __asm__(".symver old, get@V1"); __asm__(".symver new, get@@V2");"#;
    let shop = Workshop::with(&[
        ("a.c", source),
        ("map", "V1 { global: get; local: *; }; V2 { get; } V1;"),
    ]);
    shop.run("gcc -shared -fPIC -Wl,--version-script=map a.c -o full; strip full -o stripped");
    for file in ["full", "stripped"] {
        assert_eq!(shop.starts(&format!("{file}:get")), shop.addresses("full", "new"));
        assert_eq!(shop.starts(&format!("{file}:get@V1")), shop.addresses("full", "old"));
        assert!(shop.resolve(&format!("{file}:get")).notes[0].contains("get@V1"));
    }
}

#[test]
fn a_resolver_is_never_probed() {
    let shop = Workshop::with(&[("a.c", IFUNC)]);
    shop.run("gcc -O2 a.c -o app");
    shop.assert_refuses("app:sum", "likely one of sum_plain");
    shop.assert_refuses("app:su?", "every match is refused");
    let resolved = shop.resolve("app:sum*");
    assert_eq!(names(&resolved), ["sum_plain"]);
    assert!(resolved.notes[0].starts_with("skipped sum: it is an IFUNC"));
}

#[test]
fn force_trades_a_hazard_for_a_return_probe() {
    // It has no size or unwind information, and holds bytes that may be data.
    let jump = if cfg!(target_arch = "aarch64") { "b" } else { "jmp" };
    let source = format!(
        r#"__asm__(".text; .globl bare; .type bare, %function; bare: nop; {jump} 1f; .long 1; 1: ret");
        int main(void) {{}}"#
    );
    let shop = Workshop::with(&[("a.c", &source)]);
    shop.run("gcc a.c -o app");
    shop.assert_refuses("app:bare", "--force overrides");
    let spec = UserSpec::parse(&shop.spec("app:bare")).unwrap();
    let resolved = resolve_all(
        &[spec],
        &FunctionLookup { processes: &[], force: true, limit: 1, ..FunctionLookup::default() },
    )
    .unwrap();
    assert!(matches!(resolved.functions[0].exits, Exits::ReturnAddress));
}

#[test]
fn inlining_is_reported() {
    let shop = Workshop::with(&[("a.c", INLINED)]);
    for compiler in ["gcc -g", "gcc -gdwarf-4 -gz", "gcc -g -flto -rdynamic", "g++ -g"] {
        shop.run(&format!("{compiler} -O2 a.c -o app"));
        let resolved = shop.resolve("app:both");
        assert!(resolved.functions[0].inlined, "{compiler}");
        assert!(resolved.notes[0].ends_with("is inlined in 2 places, whose runs are not counted"));
        assert_eq!(shop.resolve("app:main").notes, [""; 0]);
        assert!(
            matches!(shop.resolve("app:gone").functions[0].exits, Exits::Span(_)),
            "{compiler}"
        );
    }
    shop.run("gcc -g -gsplit-dwarf -O2 a.c -o app");
    assert!(shop.resolve("app:both").notes[0].contains("is inlined in 2 places"));
    shop.run("rm *.dwo");
    assert!(shop.resolve("app:both").notes[0].contains("to show all inlining"));
}

#[test]
fn a_remainder_shows_inlining_without_dwarf() {
    let source = r#"void rest(void) __asm__("split.part.0"); void rest(void) {}
        void lone(void) __asm__("lost.part.0"); void lone(void) {}
        void cold(void) __asm__("split.cold"); void cold(void) {}
        void split(void) {} int main(void) {}"#;
    let shop = Workshop::with(&[("a.c", source)]);
    shop.run("gcc a.c -o app");
    assert_eq!(shop.starts("app:split"), shop.addresses("app", "split"));
    assert!(shop.resolve("app:split").notes[0].starts_with("split is partly inlined"));
    shop.assert_refuses("app:lost", "to count the rest, name lost.part.0");
    shop.assert_refuses("app:split.cold", "it is a cold part");
}

#[test]
fn a_miss_names_its_remedy() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run("gcc a.c -o app; gcc -static a.c -o big");
    shop.assert_refuses("app:wrok", "near names: work");
    shop.assert_refuses("app:work,app:main", "repeat -u");
    shop.assert_refuses("app:work(int, int)", "near names: work");
    shop.assert_refuses("app:read", "only imported");
    shop.assert_refuses("big:*", "at most 8");
}

#[test]
fn a_function_that_is_named_twice_is_one_target() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run("gcc a.c -o app; ln app link");
    let specs = ["app:work", "link:wor?", "app:hidden", "app:work"]
        .map(|text| UserSpec::parse(&shop.spec(text)).unwrap());
    let resolve = |limit| {
        resolve_all(
            &specs,
            &FunctionLookup { processes: &[], force: false, limit, ..FunctionLookup::default() },
        )
    };
    assert_eq!(names(&resolve(2).unwrap()), ["hidden", "work"]);
    assert!(resolve(1).unwrap_err().to_string().contains("at most 1"));
}

#[test]
fn a_list_gives_verdicts() {
    let shop = Workshop::with(&[("a.c", IFUNC), ("b.c", INLINED)]);
    shop.run("gcc -O2 a.c -o a; gcc -O2 -g b.c -o b");
    let rows = |text| -> Vec<_> {
        let listed = list(&UserSpec::parse(&shop.spec(text)).unwrap(), &[]).unwrap();
        listed.iter().map(|row| format!("{}: {}", row.name, row.verdict)).collect()
    };
    let refusal = "sum: no: it is an IFUNC, which only picks an implementation at load time";
    assert_eq!(rows("a:SUM"), [refusal, "sum_plain: yes"]);
    assert_eq!(rows("b:b*h"), ["both: yes, but partly inlined"]);
    assert!(rows("b").contains(&"main: yes".to_owned()));
}

#[test]
fn functions_at_one_address_are_all_named_but_not_their_internal_aliases() {
    let source = r#"
        int on_read(int x) { return x + 1; }
        int on_write(int) __attribute__((alias("on_read")));
        int __on_write(int) __attribute__((alias("on_read")));
        int main(void) { return 0; }
    "#;
    let shop = Workshop::with(&[("a.c", source)]);
    shop.run("gcc -O2 a.c -o a");
    assert_eq!(shop.resolve("a:on_write").functions[0].name, "on_write + on_read");
    let listed = list(&UserSpec::parse(&shop.spec("a:on_write")).unwrap(), &[]).unwrap();
    assert_eq!(listed[0].name, "on_write + on_read");
}
