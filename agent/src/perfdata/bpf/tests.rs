//! The two files are features that Debian's perf 6.12 wrote in an arm64 guest, while
//! `two_maps` of tests/bpf was loaded. What is expected is what bpftool and kallsyms said there.

use std::{io::Cursor, ops::Range};

use super::*;
use crate::{
    perfdata::{Entry, Header, Input, Reader},
    symbol::LineLabels,
};

const PROGRAMS: &[u8] = include_bytes!("bpf_prog_info.bin");
const BTF: &[u8] = include_bytes!("bpf_btf.bin");
const NAME: &str = "bpf_prog_3aaae4a2c60a59fd_two_maps";
const CODE: Range<u64> = 0xffff_8000_8013_5d10..0xffff_8000_8013_5d10 + 376;

fn symbol(name: &str) -> Dso {
    Dso::Ksymbol { name: name.into(), start: Address(CODE.start) }
}

fn through_pipe(features: &[(u64, &[u8])]) -> BpfPrograms {
    const FEATURE_RECORD: u32 = 80;
    let mut pipe = [*b"PERFILE2", 16_u64.to_le_bytes()].concat();
    for (feature, body) in features {
        pipe.extend(FEATURE_RECORD.to_le_bytes());
        pipe.extend([0, 16 + body.len() as u16].map(u16::to_le_bytes).concat());
        pipe.extend(feature.to_le_bytes().iter().chain(*body));
    }
    let reader = Reader::open(Input::stream("pipe".into(), Cursor::new(pipe)), false, None);
    reader.unwrap().read(|_: Entry<'_>, _: &Header, _| Ok(())).unwrap().0.bpf_programs
}

#[test]
fn perfs_features_give_the_lines_that_bpftool_lists() {
    let programs = through_pipe(&[(25, PROGRAMS), (26, BTF)]);
    let find = |pc| programs.find(&symbol(NAME), Address(pc)).unwrap();
    let mut found: Vec<_> = CODE.map(|pc| find(pc).unwrap()).collect();
    found.dedup();
    let lines: Vec<_> = found.iter().map(Frames::innermost).collect();
    let shown: Vec<_> = found.iter().map(|it| LineLabels::default().of(it)).collect();
    assert_eq!(shown[0], "helpers.rs:54");
    assert_eq!(shown[1..], [73, 74, 75, 76, 77, 70].map(|line| format!("two_maps.rs:{line}")));
    assert_eq!(&*lines[4].file, "./tests/bpf/src/bin/two_maps.rs");
    assert_eq!(lines[4].text.as_deref(), Some("let bytes = sum_of!(flows[flow]);"));
    assert_eq!(lines[0].text, None);
    assert_eq!([CODE.start - 1, CODE.end].map(find), [Err(Unknown::NoLine), Err(Unknown::NoLine)]);
}

#[test]
fn another_program_at_the_same_address_gets_no_lines() {
    let (programs, pc) = (through_pipe(&[(25, PROGRAMS), (26, BTF)]), Address(CODE.start));
    let other = symbol("bpf_prog_0123456789abcdef_two_maps");
    assert_eq!(programs.find(&other, pc), Some(Err(Unknown::NoBtfLines)));
    assert_eq!(programs.find(&symbol("bpf_trampoline_7"), pc), None);
    let without_btf = through_pipe(&[(25, PROGRAMS), (26, &[])]);
    assert_eq!(without_btf.find(&symbol(NAME), pc), Some(Err(Unknown::NoBtfLines)));
}

#[test]
fn damaged_features_never_panic() {
    let (mut random, mut named) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let [info, btf] = [PROGRAMS, BTF].map(|intact| {
            let mut bytes = intact.to_vec();
            let word = [0, 1, u32::MAX, random.u32(..)][random.usize(..4)];
            // The sizes and offsets are at the start.
            bytes[4 * random.usize(..64)..][..4].copy_from_slice(&word.to_le_bytes());
            bytes
        });
        let mut programs = BpfPrograms::default();
        programs.read_programs(&mut Fields(&info, ByteOrder::Little));
        programs.read_btf(&mut Fields(&btf, ByteOrder::Little));
        named += usize::from(programs.find(&symbol(NAME), Address(CODE.end - 4)).unwrap().is_ok());
    }
    assert!((1..2000).contains(&named), "{named}");
}
