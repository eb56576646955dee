use super::*;

fn code(instructions: &[&str]) -> Vec<u8> {
    let bytes = instructions.iter().flat_map(|instruction| instruction.split(' '));
    bytes.map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn file(instructions: &[&str]) -> File {
    File::new(Architecture::X86_64, code(instructions))
}

#[test]
fn returns_are_found_on_instruction_boundaries_only() {
    let file = file(&[
        "53",             // push %rbx
        "b8 c3 c3 c3 c3", // mov $0xc3c3c3c3,%eax
        "5b",             // pop %rbx
        "74 01",          // je 100a
        "c3",             // 1009: ret
        "f3 c3",          // 100a: repz ret
    ]);
    let expected = Survey {
        entry: emulated(0x1000),
        exits: vec![Address(0x1009), Address(0x100a)],
        own_code: vec![Address(0x1000)..Address(0x100c)],
        has_callees: false,
        jumps: Vec::new(),
        relies_on_plt: false,
        skipped: 0,
        early_exits: Vec::new(),
    };
    assert_eq!(file.survey(), expected);
}

#[test]
fn cold_parts_are_own_code_and_tail_callees_are_not() {
    let jumping = || file(&["0f 84 fa 0f 00 00", "c3"]); // je 2000; ret
    for (name, is_own) in
        [(Some("f.cold"), true), (Some("f.cold.2"), true), (Some("g.colder"), false), (None, false)]
    {
        let file = jumping().with(name, code(&["c3"]));
        assert_eq!(file.exits(), [0x1006, 0x2000]);
        assert_eq!(file.own_code().len() == 2, is_own, "{name:?}");
        assert_eq!(file.survey().has_callees, !is_own);
    }
    assert_eq!(jumping().with(Some("main.cold"), code(&["c3"])).by_go().own_code().len(), 1);
    let jumps_back = jumping().with(None, code(&["e9 01 f0 ff ff"])); // jmp 1006
    assert_eq!(jumps_back.own_code(), [(0x1000, 0x1007), (0x2000, 0x2005)]);
    let in_frame = file(&["53", "e9 fa 0f 00 00"]) // push %rbx; jmp 2000
        .with(None, code(&["5b", "c3"])); // pop %rbx; ret
    assert_eq!(in_frame.own_code(), [(0x1000, 0x1006), (0x2000, 0x2002)]);
}

#[test]
fn a_jump_into_a_plt_is_the_exit_unless_it_is_conditional() {
    let stub = ["f3 0f 1e fa", "f2 ff 25 00 10 00 00"]; // endbr64; bnd jmp *0x1000(%rip)
    let with_plt = |jump| file(jump).with(None, code(&stub).repeat(3));
    let jump = with_plt(&["90", "e9 05 10 00 00"]); // nop; jmp 200b
    assert_eq!(jump.exits(), [0x1001]);
    assert!(!jump.survey().jumps.is_empty());
    assert_eq!(with_plt(&["0f 84 05 10 00 00", "c3"]).exits(), [0x1006, 0x200f]); // je 200b; ret
}

#[test]
fn a_tail_jump_that_cannot_be_followed_is_the_exit_unless_it_is_conditional() {
    let jump = || file(&["31 c0", "e9 f9 0f 00 00"]); // xor %eax,%eax; jmp 2000
    assert_eq!(jump().with(Some("g"), vec![0xc3; 64]).exits().len(), 64);
    for file in [jump(), jump().with(Some("g"), vec![0xc3; 65])] {
        assert_eq!(file.exits(), [0x1002]);
        assert!(!file.survey().jumps.is_empty());
    }
    let branch = || file(&["0f 84 fa 0f 00 00", "c3"]); // je 2000; ret
    branch().refused(Flaw::Unbounded(Address(0x2000)));
    branch().with(Some("g"), vec![0xc3; 256]).refused(Flaw::TooManyExits(257));
}

#[test]
fn code_that_runs_off_its_end_is_followed() {
    let mut padded = code(&["31 c0"]); // xor %eax,%eax
    padded.resize(SPACING as usize, 0x90);
    let file = File::new(Architecture::X86_64, padded).with(Some("g"), code(&["c3"]));
    assert_eq!(file.exits(), [0x2000]);
}

#[test]
fn jump_tables_are_no_exits() {
    for switch in [
        &["3e ff e0"][..],                     // notrack jmp *%rax
        &["48 63 04 ba", "48 01 d0", "ff e0"], // movslq (%rdx,%rdi,4),%rax; add %rdx,%rax; jmp *%rax
        &["77 07", "ff 24 fd 00 90 00 00"],    // ja; jmp *0x9000(,%rdi,8)
    ] {
        assert!(file(&[&["90"], switch, &["c3"]].concat()).survey().jumps.is_empty(), "{switch:?}");
    }
    let indexed = || file(&["ff 24 c1", "c3"]); // jmp *(%rcx,%rax,8); ret
    assert_eq!(indexed().by_go().exits(), [0x1003]);
    assert_eq!(indexed().exits(), [0x1000, 0x1003]);

    let through = |first: u64| {
        file(&["ff 24 fd 00 20 00 00", "c3"]) // jmp *0x2000(,%rdi,8); ret
            .with(None, first.to_le_bytes().into())
            .with(Some("g"), code(&["c3"]))
    };
    assert_eq!(through(0x1007).exits(), [0x1007]);
    assert_eq!(through(0x3000).exits(), [0x1000, 0x1007]);
}

#[test]
fn a_jump_through_a_pointer_is_an_exit_only_once_the_frame_is_down() {
    let interpreter = file(&[
        "53",                // push %rbx
        "48 8b 14 d7 ff e2", // mov (%rdi,%rdx,8),%rdx; jmp *%rdx
        "90",                // padding
        "48 8b 14 d7 ff e2", // a label that only such jumps lead to
        "ff d0",             // call *%rax
        "48 8b 14 d7 ff e2", // mov; jmp *%rdx
        "5b",                // pop %rbx
        "ff e0",             // 1017: jmp *%rax
        "5b",                // pop %rbx
        "c3",                // 101a: ret
    ]);
    assert_eq!(interpreter.exits(), [0x1017, 0x101a]);
    for (tail_call, exit) in [
        (&["53", "ff d0", "5b", "ff e0"][..], 0x1004), // push; call; pop; jmp *%rax
        (&["55", "c9", "ff e0"], 0x1002),              // push; leave; jmp *%rax
        (&["53", "74 02", "ff d0", "5b", "ff e0"], 0x1006), // push; je; call; pop; jmp *%rax
        (&["74 03", "50", "ff d0", "ff e0"], 0x1005),  // je; push; call abort; jmp *%rax
        (&["90 3e ff e0", "50", "ff d0", "ff e0"], 0x1007), // switch; push; call abort; jmp *%rax
    ] {
        assert_eq!(file(tail_call).exits(), [exit], "{tail_call:?}");
    }
    let cold = file(&["53", "e9 fa 0f 00 00"]) // push %rbx; jmp 2000
        .with(Some("f.cold"), code(&["5b", "ff e0"])); // pop %rbx; jmp *%rax
    assert_eq!(cold.exits(), [0x2001]);
}

#[test]
fn data_that_reads_as_a_return_is_refused() {
    // lea 1008(%rip),%rax; ret; .byte 0x90, 0xc3
    file(&["48 8d 05 01 00 00 00", "c3", "90 c3"]).refused(Flaw::DataAsExit(Address(0x1009)));
    // lea 1009(%rip),%rax; jmp *%rax or je 100a; ret; ret
    let label = |jump| file(&["48 8d 05 02 00 00 00", jump, "c3", "c3"]).exits();
    assert_eq!(label("ff e0"), [0x1007, 0x1009, 0x100a]);
    assert_eq!(label("74 01"), [0x1009, 0x100a]);
    // lea 1000(%rip),%rax; ret; and a landing pad
    assert_eq!(file(&["48 8d 05 f9 ff ff ff", "c3", "c3"]).exits(), [0x1007, 0x1008]);
}

#[test]
fn thunks_end_a_call_where_the_stack_is_as_it_was() {
    // call 200c; 2005: pause; lfence; jmp 2005; 200c: ...; ret
    let thunk = |fix| code(&["e8 07 00 00 00", "f3 90", "0f ae e8", "eb f9", fix, "c3"]);
    let through = |fix| file(&["e9 fb 0f 00 00"]).with(Some("thunk"), thunk(fix)); // jmp 2000
    assert_eq!(through("48 89 04 24").exits(), [0x2000, 0x2010]); // mov %rax,(%rsp)
    assert_eq!(through("48 8d 64 24 08").exits(), [0x2011]); // lea 8(%rsp),%rsp
}

#[test]
fn the_entry_moves_past_what_the_kernel_cannot_probe() {
    for (first, entry) in [
        ("f3 0f 1e fa", stepped(0x1000)),                // endbr64
        ("64 48 8b 04 25 28 00 00 00", stepped(0x1000)), // mov %fs:0x28,%rax
        ("90", stepped(0x1001)),                         // nop
        ("41 57", emulated(0x1000)),                     // push %r15
        ("f0 ff 07", stepped(0x1003)),                   // lock incl (%rdi)
        ("c5 f8 77", stepped(0x1003)),                   // vzeroupper
        ("62 e1 fe 28 6f 06", stepped(0x1006)),          // vmovdqu64 (%rsi),%ymm16
        ("66 90", stepped(0x1002)),                      // xchg %ax,%ax
        ("49 90", stepped(0x1002)),                      // xchg %rax,%r8
        ("f3 a4", stepped(0x1002)),                      // rep movsb
    ] {
        assert_eq!(file(&[first, "c3"]).survey().entry, entry, "{first}");
    }
    assert_eq!(file(&["9c", "58", "c3"]).refused(Flaw::UnfitEntry), None); // pushf; pop %rax; ret
}

#[test]
fn a_loop_to_the_entry_repeats_it() {
    let repeating = EntryPoint { repeats: true, ..stepped(0x1000) };
    let countdown = ["ff cf", "75 fc", "c3"]; // 1: dec %edi; jne 1b; ret
    assert_eq!(file(&countdown).survey().entry, repeating);
    let after_endbr = file(&[&["f3 0f 1e fa"][..], &countdown].concat());
    assert_eq!(after_endbr.survey().entry, stepped(0x1000));
    let mutual = file(&["ff cf", "0f 85 f8 0f 00 00", "c3"]) // dec %edi; jne 2000; ret
        .with(Some("g"), code(&["e9 fb ef ff ff"])); // jmp 1000
    assert_eq!(mutual.survey().entry, repeating);
    let calling = file(&["ff d3", "75 fc", "c3"]); // 1: call *%rbx; jne 1b; ret
    assert_eq!(calling.refused(Flaw::LoopsAndCalls), Some(repeating));
}

#[test]
fn doubtful_code_is_refused() {
    let forced = Some(emulated(0x1000));
    assert_eq!(file(&["50", "ff d0"]).refused(Flaw::NeverReturns), forced); // push; call *%rax
    assert_eq!(file(&["50", "06", "c3"]).refused(Flaw::Undecodable(Address(0x1001))), forced);
    assert_eq!(file(&["90", "2e c3"]).refused(Flaw::UnfitExit(Address(0x1001))), forced); // cs ret
    // je 1003; mov $0xc3,%al; ret
    file(&["74 01", "b0 c3", "c3"]).refused(Flaw::SplitInstruction(Address(0x1003)));
    // je 1003; lock incl (%rdi); ret
    assert_eq!(file(&["74 01", "f0 ff 07", "c3"]).exits(), [0x1005]);
    assert_eq!(survey(&file(&["90", "c3"]), Address(0x1001)).unwrap_err().forced, None);
}

#[test]
fn go_is_entered_after_its_stack_checks() {
    let huge_frame = file(&[
        "49 89 e4",             // mov %rsp,%r12
        "49 81 ec 00 20 00 00", // sub $0x2000,%r12
        "72 09",                // jb 1015
        "4d 3b 66 10",          // cmp 0x10(%r14),%r12
        "76 03",                // jbe 1015
        "55",                   // 1012: push %rbp
        "5d",                   // pop %rbp
        "c3",                   // ret
        "48 89 44 24 08",       // 1015: mov %rax,8(%rsp)
        "e8 00 10 00 00",       // call morestack
        "48 8b 44 24 08",       // mov 8(%rsp),%rax
        "eb da",                // jmp 1000
        "cc cc",                // int3; int3
    ])
    .by_go();
    assert_eq!(huge_frame.survey().entry, emulated(0x1012));
    assert_eq!(huge_frame.exits(), [0x1014]);
    assert_eq!(file(&["50", "ff d0"]).by_go().refused(Flaw::NeverReturns), None);
}

#[test]
fn a_call_inside_another_instruction_is_none() {
    // call 2000; movabs $0x00000ff4e8, %rax; ret
    let caller = file(&["e8 fb 0f 00 00", "48 b8 e8 f4 0f 00 00 00 00 00", "c3"]);
    assert_eq!(caller.return_sites(0x2000), [Some((0x1005, false)), None]);
}

#[test]
fn a_stack_pointer_from_other_memory_or_an_argument_is_a_switch() {
    let loads = |code: &[&str]| file(&[code, &["c3"]].concat()).stack_loads();
    assert_eq!(loads(&["48 8b 26"]), [[0x1000, 0x1003]]); // mov (%rsi),%rsp
    assert_eq!(loads(&["48 87 27"]), [[0x1000, 0x1003]]); // xchg %rsp,(%rdi)
    assert_eq!(loads(&["48 89 fc"]), [[0x1000, 0x1003]]); // mov %rdi,%rsp
    // mov 0x30(%rdi),%r8; ror $0x11,%r8; mov %r8,%rsp
    assert_eq!(loads(&["4c 8b 47 30", "49 c1 c8 11", "4c 89 c4"]), [[0x1008, 0x100b]]);
    // mov (%rdi),%rax; neg %rax; add %rsp,%rax; mov %rax,%rsp
    assert!(loads(&["48 8b 07", "48 f7 d8", "48 01 e0", "48 89 c4"]).is_empty());
    // mov 0x8(%rsp),%rsi; lea (%rsi),%rsp
    assert!(loads(&["48 8b 74 24 08", "48 8d 26"]).is_empty());
    assert!(loads(&["b8 48 8b 26 00"]).is_empty()); // mov $0x268b48,%eax
}
