//! Keys and filters as they are typed. Expected offsets are those that the C compiler prints.

use std::{fs, path::Path, process::Command};

use agent_common::threads::{Fetch, Test};

use super::{format::ValueFormat, program::Signature, *};
use crate::symbol::Binary;

fn query(keys: &[&str], filter: &[&str]) -> anyhow::Result<CallQuery> {
    let keys: Vec<_> = keys.iter().map(|key| CallValue::parse(key)).collect::<Result<_, _>>()?;
    CallQuery::new(&keys, &filter.iter().map(|&it| it.to_owned()).collect::<Vec<_>>(), false)
}

#[test]
fn a_key_prints_as_it_is_meant_however_it_is_typed() {
    for (typed, meant) in [
        (" PID ", "pid"),
        ("arg0 -> sk.len", "arg0->sk.len"),
        ("LOG2( (u32)Arg2 )", "log2((uint32)arg2)"),
        ("(int) retval", "(int32)retval"),
    ] {
        assert_eq!(CallValue::parse(typed).unwrap().to_string(), meant);
    }
    for (typed, words) in [
        ("arg6", "arg0 to arg5"),
        ("str(pid)", "only an argument"),
        ("log2(arg0", ") is missing"),
        ("arg0->", "field's name"),
        ("", "missing"),
    ] {
        assert!(CallValue::parse(typed).unwrap_err().to_string().contains(words), "{typed}");
    }
}

#[test]
fn a_filter_gives_what_rust_gives_for_the_same_expression() {
    type Truth = fn(i64, i64) -> bool;
    let cases: [(&str, Truth); 5] = [
        ("arg0 > 1 && arg1 <= -1 || arg0 == 0", |a, b| a > 1 && b <= -1 || a == 0),
        ("!(arg0 < 0 || arg1) && arg0 != 0x2", |a, b| !(a < 0 || b != 0) && a != 2),
        ("(arg0 & 3) == 2 || arg1 & 010", |a, b| a & 3 == 2 || b & 8 != 0),
        ("(uint8)arg0 >= 254&&!arg1", |a, b| a as u8 >= 254 && b == 0),
        ("arg0 == XDP_PASS", |a, _| a == 2),
    ];
    for (filter, truth) in cases {
        let program =
            CallProgram::new(&query(&["arg0", "arg1"], &[filter]).unwrap(), &Signature::default())
                .unwrap();
        for registers in (-3..4).flat_map(|a| [-1, 0, 1, 8].map(|b| [a, b])) {
            let mut next = 0;
            while let Some(test) = program.tests.get(next as usize) {
                let fetch = program.fetches[test.fetch as usize];
                let word = fetch.number_of(registers[fetch.source.register().unwrap()] as u64);
                next = test.after(word, true);
            }
            assert_eq!(
                next == Test::ACCEPT,
                truth(registers[0], registers[1]),
                "{filter} of {registers:?}"
            );
        }
    }
}

#[test]
fn a_mistake_in_a_filter_is_named() {
    for (filter, words) in [
        ("comm == nginx", "in quotes"),
        ("pid = 1", "write =="),
        ("comm == \"a-very-long-thread-name\"", "at most 15 bytes"),
        ("comm > 'a'", "only with =="),
        ("comm == 'a", "closing quote"),
        ("arg0 > 4k", "whole number"),
        ("pid == 1) || (pid == 2", "the end is expected"),
        ("cgroup == 1", "use -G"),
        ("(uint8)arg0 == -1", "from 0 to 255"),
        ("arg0->len", "type is unknown"),
        (&["pid"; 9].join("||"), "more than 8"),
    ] {
        let program =
            query(&[], &[filter]).and_then(|it| CallProgram::new(&it, &Signature::default()));
        let error = format!("{:#}", program.unwrap_err());
        assert!(error.contains(words), "{filter}: {error}");
    }
}

#[test]
fn a_bucket_holds_the_numbers_of_one_magnitude() {
    let fetch = Fetch { is_signed: 1, is_log2: 1, ..Fetch::default() };
    let bucket =
        |number: i64| ValueFormat::Log2 { is_signed: true }.text(&[fetch.number_of(number as u64)]);
    assert_eq!(
        [0, 1, 3, 4096, 8191, -1, -5].map(bucket),
        ["0", "1", "2..3", "4096..8191", "4096..8191", "-1", "-7..-4"]
    );
}

#[test]
fn fields_are_where_the_compiler_has_put_them() {
    const SOURCE: &str = r#"
        #include <stddef.h>
        #include <stdio.h>
        struct peer { char pad[24]; short port; };
        typedef struct { long id; union { int fd; void *p; }; unsigned low : 3; int high : 7;
            const struct peer *peer; char name[8]; struct peer own; } request;
        __attribute__((noipa)) int serve(const request *r, double weight, int late) { return r->fd + weight + late; }
        int main(void) {
            printf("%zu %zu %zu %zu %zu", offsetof(request, fd), offsetof(request, peer),
                offsetof(struct peer, port), offsetof(request, name), offsetof(request, own.port));
        }"#;
    if !recording::can_run("gcc --version") {
        return;
    }
    for version in ["-gdwarf-4", "-gdwarf-5"] {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("a.c"), SOURCE).unwrap();
        let script = format!("gcc -O2 {version} a.c && ./a.out");
        let printed = Command::new("sh")
            .args(["-c", &script])
            .current_dir(&directory)
            .output()
            .unwrap()
            .stdout;
        let offsets: Vec<u32> =
            String::from_utf8(printed).unwrap().split(' ').map(|it| it.parse().unwrap()).collect();
        let binary = Binary::open(&directory.path().join("a.out"), Path::new("/")).unwrap();
        let start = binary.functions().iter().find(|it| &*it.name == "serve").unwrap().range.start;
        let types = binary.types().unwrap();
        let fetch = |key| {
            let program = types.with_prototype(start, |types, it| {
                CallProgram::new(&query(&[key], &[]).unwrap(), &Signature::of(types, &it))
            });
            program.unwrap().map(|it| it.fetches[0]).map_err(|error| format!("{error:#}"))
        };
        let loads = |key| {
            fetch(key).map(|it| (it.offsets[..it.loads as usize].to_vec(), it.last_bytes)).unwrap()
        };
        assert_eq!(loads("arg0->fd"), (vec![offsets[0]], 4));
        assert_eq!(loads("arg0->peer->port"), (vec![offsets[1], offsets[2]], 2));
        assert_eq!(loads("arg0->own.port"), (vec![offsets[4]], 2));
        assert_eq!(fetch("str(arg0->name)").unwrap().string_offset, offsets[3]);
        // All of `high` is set, and none of `low`.
        assert_eq!(
            ["arg0->high", "arg0->low"].map(|it| fetch(it).unwrap().number_of(0x3f8)),
            [u64::MAX, 0]
        );
        assert_eq!(fetch("retval").unwrap().number_of(0x1234_ffff_fffe).cast_signed(), -2);
        for (key, words) in [
            ("arg0->ifd", "nearest are id, fd"),
            ("arg0->name", "str("),
            ("arg2", "by value"),
            ("arg3", "only 3"),
        ] {
            assert!(fetch(key).unwrap_err().contains(words), "{key}: {:?}", fetch(key));
        }
    }
}
