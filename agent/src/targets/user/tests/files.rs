//! Kinds of file: stripped, with debug files, and unfit.

use std::{fs, path::Path};

use super::{FunctionLookup, PROGRAM, UserSpec, Workshop, can_run, resolve_all};
use crate::{base::Address, disassembly::Text, symbol::Binary};

#[test]
fn offsets_and_bytes_agree_with_objdump() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    for flags in ["-no-pie", "-pie -fPIE", "-static"] {
        shop.run(&format!("gcc -O2 {flags} a.c -o app"));
        let listing = shop.run("objdump -F --disassemble=work app");
        let digits = listing.split("<work> (File Offset: 0x").nth(1).unwrap();
        let offset = u64::from_str_radix(digits.split(')').next().unwrap(), 16).unwrap();
        let function = shop.resolve("app:work").functions.remove(0);
        let (binary, start) = (function.binary, function.start);
        assert_eq!([start], shop.addresses("app", "work")[..]);
        assert_eq!(binary.offset_of(start), Some(offset));
        assert_eq!(binary.address_of(offset + 4).and_then(|it| binary.name(it)), Some("work"));

        fs::remove_file(shop.path("app")).unwrap();
        let contents = fs::read(binary.probe_path()).unwrap();
        let code = binary.bytes(binary.extent(start).unwrap()).unwrap();
        assert!(code.len() > 4 && contents[offset as usize..].starts_with(code));
    }
}

#[test]
fn a_stripped_file_is_probed_by_address() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run("gcc -O2 a.c -o full; strip full -o app");
    let Address(start) = shop.addresses("full", "hidden")[0];
    let stripped = shop.resolve(&format!("app:{start:#x}")).functions.remove(0);
    let full = shop.resolve("full:hidden").functions.remove(0);
    assert_eq!(stripped.name, format!("{start:#x}"));
    assert_eq!(format!("{:?}", stripped.exits), format!("{:?}", full.exits));
    assert_eq!(stripped.own_code, full.own_code);
    shop.assert_refuses("app:hidden", "stripped, so install its debug file or give an address");
    shop.assert_refuses(&format!("app:{:#x}", start + 4), &format!("starts at {start:#x}"));
    shop.assert_refuses("app:0x7fff00000000", "not in the file's code");
}

#[test]
fn force_takes_no_constant_and_warns_of_an_unchecked_address() {
    let source = r#"__asm__(".text; bare: nop; ret"); const int table[] = {1}; int main(void) {}"#;
    let shop = Workshop::with(&[("a.c", source)]);
    shop.run("gcc -Wl,-z,noseparate-code a.c -o full; strip full -o app");
    let at = |symbol| format!("app:{:#x}", shop.addresses("full", symbol)[0].0);
    let forced = |symbol| {
        let spec = UserSpec::parse(&shop.spec(&at(symbol))).unwrap();
        resolve_all(
            &[spec],
            &FunctionLookup { processes: &[], force: true, limit: 1, ..FunctionLookup::default() },
        )
    };
    assert!(forced("table").unwrap_err().to_string().contains("not in the file's code"));
    shop.assert_refuses(&at("bare"), "a wrong one corrupts the program");
    assert!(forced("bare").unwrap().notes[0].contains("the address is unchecked"));
}

#[test]
fn a_debug_link_is_followed_to_the_same_build_only() {
    for build_id in ["sha1", "none"] {
        let shop = Workshop::with(&[("a.c", PROGRAM)]);
        shop.run(&format!(
            "gcc -O2 -g -Wl,--build-id={build_id} a.c -o full
             gcc -O0 -g -Wl,--build-id={build_id} a.c -o other
             objcopy --only-keep-debug full app.debug
             objcopy --strip-all --add-gnu-debuglink=app.debug full app"
        ));
        assert_eq!(shop.starts("app:hidden"), shop.addresses("full", "hidden"));
        shop.assert_refuses("app.debug:hidden", "holds only debug information");
        shop.run("objcopy --only-keep-debug other app.debug");
        shop.assert_refuses("app:hidden", "stripped");
    }
}

#[test]
fn a_build_id_is_looked_up_in_the_given_root() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run(
        "gcc -O2 -Wl,--build-id=0xab0123456789 a.c -o full; strip full -o app
         mkdir -p root/usr/lib/debug/.build-id/ab
         objcopy --only-keep-debug full root/symbols
         ln -s /symbols root/usr/lib/debug/.build-id/ab/0123456789.debug",
    );
    let binary = Binary::open(&shop.path("app"), &shop.path("root")).unwrap();
    assert_eq!(binary.name(shop.addresses("full", "hidden")[0]), Some("hidden"));
}

#[test]
fn unfit_files_are_named_for_what_they_are() {
    let shop = Workshop::with(&[("a.c", PROGRAM), ("script", "#!/bin/sh\n"), ("empty", "")]);
    shop.run("gcc a.c -o app; gcc -c a.c; head -c 5000 app >cut; mkdir folder; mkfifo pipe");
    let mut foreign = fs::read(shop.path("app")).unwrap();
    foreign[18] = object::elf::EM_RISCV as u8;
    fs::write(shop.path("foreign"), foreign).unwrap();
    for (file, message) in [
        ("script", "is a script"),
        ("empty", "is no ELF file"),
        ("a.o", "is an object file"),
        ("cut", "is truncated"),
        ("folder", "is a directory"),
        ("pipe", "is no regular file"),
        ("foreign", "another architecture"),
        ("absent", "does not exist"),
    ] {
        shop.assert_refuses(&format!("{file}:main"), message);
    }
}

#[test]
fn a_file_that_shrinks_while_open_has_no_code() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run("gcc a.c -o app");
    let start = shop.addresses("app", "work")[0];
    let binary = Binary::open(&shop.path("app"), Path::new("/")).unwrap();
    fs::write(shop.path("app"), "").unwrap();
    assert_eq!(binary.bytes(binary.extent(start).unwrap()), None);
}

#[test]
fn damage_gives_an_error_or_an_answer() {
    let shop = Workshop::with(&[("a.c", PROGRAM)]);
    shop.run("gcc -O2 -g a.c -o app");
    let intact = fs::read(shop.path("app")).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let outcomes: Vec<_> = (0..300)
        .map(|_| {
            let mut bytes = intact.clone();
            for _ in 0..40 {
                bytes[random.usize(..intact.len())] = random.u8(..);
            }
            fs::write(shop.path("app"), bytes).unwrap();
            super::resolve(&shop.spec("app:work"), &[]).is_ok()
        })
        .collect();
    assert!(outcomes.contains(&true) && outcomes.contains(&false));
}

#[test]
fn stripped_go_is_named_by_its_own_table() {
    if !can_run("go version") {
        return;
    }
    let source = "package main\n//go:noinline\nfunc cold(x int) int { return x + 1 }\n\
                  func main() { println(cold(1)) }\n";
    let shop = Workshop::with(&[("a.go", source)]);
    for mode in ["exe", "pie"] {
        shop.run(&format!("go build -buildmode={mode} -o full a.go; strip full -o app"));
        for file in ["full", "app"] {
            let function = shop.resolve(&format!("{file}:main.cold")).functions.remove(0);
            assert_eq!([function.start], shop.addresses("full", "main.cold")[..]);
            assert!(function.is_go);
            assert_eq!(shop.starts(&format!("{file}:main.c*")), [function.start]);
        }
    }
}
