//! The instructions that the points of spans stand for. Labels in the source show where they are.

use super::{
    super::{UserPointSpec, UserSpanSpec},
    *,
};

const SOURCE: &str = r#"#define _SDT_HAS_SEMAPHORES 1
    #include <sys/sdt.h>
    #define LABEL(name) __asm__ volatile(".globl " #name "\n" #name ": nop")
    __attribute__((section(".probes"))) unsigned short shop_sale_semaphore;
    static inline __attribute__((always_inline)) void whole(void) { LABEL(in_whole); }
    static inline __attribute__((always_inline)) void loops(volatile int *at) { while (--*at); }
    __attribute__((noipa)) int callee(int x) { return x + 1; }
    __attribute__((noipa)) int jumper(int x) { return callee(x * 3); }
    __attribute__((noipa)) int work(volatile int *at) {
        *at = 1;
        LABEL(on_line_11);
        DTRACE_PROBE(shop, sale);
        whole();
        LABEL(after_whole);

        loops(at);
        return *at;
    }
    int main(int n, char **v) { return work(&n) + jumper(n); }"#;

fn built(flags: &str) -> Option<Workshop> {
    let shop = Workshop::with(&[("a.c", SOURCE)]);
    can_run("echo '#include <sys/sdt.h>' | gcc -E -")
        .then(|| shop.run(&format!("gcc -O2 -g {flags} a.c -o a")))?;
    Some(shop)
}

/// Each place's address and semaphore.
fn places(point: Result<UserPointSpec>) -> Result<Vec<(Address, u64)>> {
    let span =
        UserSpanSpec { value: String::new(), name: String::new(), sides: [Some(&point?), None] };
    let found = search(&[], &[span], &FunctionLookup::default(), &mut |_, result| result)?;
    let points = found.spans[0].as_ref().unwrap().span_points().iter();
    Ok(points.map(|point| (point.passed.address(), point.semaphore)).collect())
}

#[test]
fn a_line_and_a_usdt_probe_are_where_their_labels_are() {
    let Some(shop) = built("") else { return };
    let label = shop.addresses("a", "on_line_11")[0];
    assert_eq!(places(UserPointSpec::entry(&shop.spec("a:./a.c:11"))).unwrap(), [(label, 0)]);

    let notes = shop.run("readelf -n a");
    let location = notes.split_once("Location: 0x").unwrap().1;
    let sections = shop.run("objdump -h a | grep ' .probes'");
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let expected =
        (Address(hex(&location[..16])), hex(sections.split_whitespace().nth(5).unwrap()));
    assert_eq!(places(UserPointSpec::usdt(&shop.spec("a:shop:sale"))).unwrap(), [expected]);
}

#[test]
fn what_is_no_point_is_refused_with_one_that_is() {
    let Some(shop) = built("") else { return };
    for (point, remedy) in [
        (UserPointSpec::entry(&shop.spec("a:a.c:15")), "take line 14 or 16"),
        (UserPointSpec::entry(&shop.spec("a:b.c:1")), "no code from a source file b.c"),
        (UserPointSpec::usdt(&shop.spec("a:shop:theft")), "such as shop:sale"),
        (UserPointSpec::on_return(&shop.spec("a:jumper")), "can end in callee"),
    ] {
        let error = format!("{:#}", places(point).unwrap_err());
        assert!(error.contains(remedy), "{error}");
    }
}

#[test]
fn an_inlined_function_is_enclosed_or_refused_wherever_its_dwarf_is() {
    for (flags, then) in
        [("", "true"), ("-gsplit-dwarf", "true"), ("", "cp a b; dwz -m common a b")]
    {
        let Some(shop) = built(flags).filter(|_| can_run("dwz -v")) else { return };
        shop.run(then);
        let found = &shop.resolve("a:whole").functions[0];
        let points = found.span_points().iter().map(|point| (point.passed.address(), point.begins));
        let [inside, after] =
            ["in_whole", "after_whole"].map(|label| shop.addresses("a", label)[0]);
        assert_eq!(points.collect::<Vec<_>>(), [(inside, true), (after, false)], "{flags} {then}");
        shop.assert_refuses("a:loops", "cannot be counted there: in work, ");
    }
}
