use super::*;

const RET: u32 = 0xd65f_03c0;
const PACIASP: u32 = 0xd503_233f;
const PUSH_FRAME: u32 = 0xa9bf_7bfd; // stp x29, x30, [sp, #-16]!
const POP_FRAME: u32 = 0xa8c1_7bfd; // ldp x29, x30, [sp], #16

fn code(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn file(words: &[u32]) -> File {
    File::new(Architecture::Arm64, code(words))
}

#[test]
fn a_signed_return_is_probed_unless_it_is_one_instruction() {
    let separate = file(&[PACIASP, PUSH_FRAME, POP_FRAME, 0xd503_23bf, RET]); // autiasp
    assert_eq!((separate.survey().entry, separate.exits()), (stepped(0x1000), vec![0x1010]));
    let combined = file(&[PACIASP, 0xd65f_0bff]); // retaa
    assert_eq!(combined.refused(Flaw::UnfitExit(Address(0x1004))), Some(stepped(0x1000)));
}

#[test]
fn the_instruction_before_a_signed_return_stands_in_for_it() {
    const RETAA: u32 = 0xd65f_0bff;
    for (last, epilogue, operand) in [
        (POP_FRAME, Epilogue::POPS_LINK_SECOND, 1),
        (0xf842_07fe, Epilogue::POPS_LINK_FIRST, 2), // ldr x30, [sp], #32
        (0xa8c3_53f3, Epilogue::POPS, 3),            // ldp x19, x20, [sp], #48
        (0x9101_03ff, Epilogue::POPS, 4),            // add sp, sp, #64
        (0x9140_0bff, Epilogue::POPS_PAGES, 2),      // add sp, sp, #2, lsl #12
        (0x8b2c_63ff, Epilogue::POPS_X12, 0),        // add sp, sp, x12
    ] {
        let survey = file(&[PACIASP, PUSH_FRAME, last, RETAA]).survey();
        let address = Address(0x1008);
        assert_eq!(survey.exits, [address], "{last:#x}");
        assert_eq!(survey.early_exits, [EarlyExit { address, epilogue, operand }], "{last:#x}");
    }
    // cbz x0, 1010 comes to the return without that instruction.
    file(&[PACIASP, 0xb400_0060, PUSH_FRAME, POP_FRAME, RETAA])
        .refused(Flaw::UnfitExit(Address(0x1010)));
}

#[test]
fn no_point_lies_between_an_exclusive_load_and_its_store() {
    // ldxr x1, [x0]; add x1, x1, #1; stxr w2, x1, [x0]; mov x0, x1
    let atomic = file(&[0xc85f_7c01, 0x9100_0421, 0xc802_7c01, 0xaa01_03e0, RET]);
    assert!(passed_at(&atomic, Address(0x1004)).is_err());
    assert_eq!(passed_at(&atomic, Address(0x100c)), Ok(Passed::Stepped(Address(0x100c))));
}

#[test]
fn the_entry_moves_past_what_the_kernel_cannot_probe() {
    for (first, entry) in [
        (0xd503_245f, stepped(0x1000)),  // bti c
        (0xd53b_d040, stepped(0x1000)),  // mrs x0, tpidr_el0
        (0x0420_e3e0, stepped(0x1000)),  // cntb x0
        (0x9000_0000, emulated(0x1000)), // adrp x0, .
        (0xb400_0020, emulated(0x1000)), // cbz x0, 1004
        (0x5800_8000, emulated(0x1004)), // ldr x0, 2000
        (0xd51b_4400, emulated(0x1004)), // msr fpcr, x0
        (0xd503_203f, emulated(0x1004)), // yield
    ] {
        assert_eq!(file(&[first, RET]).survey().entry, entry, "{first:#x}");
    }
    // ldxr x1, [x0]; add x1, x1, #1; stxr w2, x1, [x0]
    let atomic = file(&[0xc85f_7c01, 0x9100_0421, 0xc802_7c01, RET]);
    assert_eq!(atomic.refused(Flaw::UnfitEntry), None);
}

#[test]
fn a_constant_among_the_code_is_left_alone() {
    assert_eq!(file(&[0x5800_0040, RET, RET, !0]).exits(), [0x1004]); // ldr x0, 1008
    file(&[0x1000_0040, RET, RET]).refused(Flaw::DataAsExit(Address(0x1008))); // adr x0, 1008
    file(&[RET, !0]).refused(Flaw::Undecodable(Address(0x1004)));
}

#[test]
fn a_nameless_part_entered_with_a_frame_is_cold() {
    let jump = 0x1400_03fe; // 1008: b 2000
    let cold = file(&[PACIASP, PUSH_FRAME, jump]).with(None, code(&[POP_FRAME, RET]));
    assert_eq!(cold.own_code(), [(0x1000, 0x100c), (0x2000, 0x2008)]);
    let tail = file(&[PUSH_FRAME, POP_FRAME, jump]).with(None, code(&[RET]));
    assert_eq!((tail.own_code(), tail.exits()), (vec![(0x1000, 0x100c)], vec![0x2000]));
}

#[test]
fn a_jump_into_a_plt_is_the_exit_unless_it_is_conditional() {
    // adrp x16, .; ldr x17, [x16]; add x16, x16, #0; br x17
    let stub = code(&[0x9000_0010, 0xf940_0211, 0x9100_0210, 0xd61f_0220]);
    let branch = file(&[0xb400_8080, RET]).with(None, stub.repeat(3)); // cbz x0, 2010
    assert_eq!(branch.exits(), [0x1004, 0x201c]);
    let file = file(&[0x1400_0404]).with(None, stub.repeat(3)); // b 2010
    assert_eq!(file.exits(), [0x1000]);
    assert!(!file.survey().jumps.is_empty());
}

#[test]
fn jump_tables_are_no_exits() {
    let offsets = file(&[
        0x3860_4820, // ldrb w0, [x1, w0, uxtw]
        0x1000_0061, // adr x1, 1010
        0x8b20_8820, // add x0, x1, w0, sxtb #2
        0xd61f_0000, // br x0
        RET,
    ]);
    assert_eq!(offsets.exits(), [0x1010]);
    let addresses = || file(&[0xf860_783b, 0xd61f_0360, RET]); // ldr x27, [x1, x0, lsl #3]; br x27
    assert_eq!(addresses().by_go().exits(), [0x1008]);
    assert_eq!(addresses().exits(), [0x1004, 0x1008]);
}

#[test]
fn a_computed_goto_is_no_exit() {
    let jump = 0xd61f_0000; // br x0
    assert_eq!(file(&[PUSH_FRAME, jump, jump, POP_FRAME, jump]).exits(), [0x1010]);
}

#[test]
fn a_system_call_is_a_callee() {
    assert!(file(&[0xd280_0808, 0xd400_0001, RET]).survey().has_callees); // mov x8, #64; svc #0
    assert!(!file(&[0xd280_0808, RET]).survey().has_callees);
}

#[test]
fn go_is_entered_after_its_stack_check() {
    let small_frame = file(&[
        0xf940_0b90, // ldr x16, [x28, #16]
        0xeb30_63ff, // cmp sp, x16
        0x5400_0089, // b.ls 1018
        0xf81e_0ffe, // 100c: str x30, [sp, #-32]!
        0xf842_07fe, // ldr x30, [sp], #32
        RET,
        0xaa1e_03e3, // 1018: mov x3, x30
        0x9400_0400, // bl morestack
        0x17ff_fff8, // b 1000
        0x0001_0190, // constants
        0x1000_0028,
        0,
    ])
    .by_go();
    assert_eq!((small_frame.survey().entry, small_frame.exits()), (stepped(0x100c), vec![0x1014]));
}

#[test]
fn a_jump_through_the_plt_to_the_files_own_function_is_followed() {
    let stub = code(&[0x9000_0010, 0xf940_0211, 0x9100_0210, 0xd61f_0220]);
    let file = file(&[0x1400_0400]).with(None, stub).with(Some("g"), code(&[PACIASP, RET])); // b 2000
    let survey = File { bound: Some((0x2000, 0x3000)), ..file }.survey();
    assert_eq!((survey.exits, survey.jumps), (vec![Address(0x3004)], vec![]));
    assert!(survey.relies_on_plt);
}

#[test]
fn a_return_site_takes_no_probe_if_a_loop_passes_it_without_the_call() {
    let caller = file(&[
        0x9400_0400, // 1000: bl 2000
        0xb400_0040, // 1004: cbz x0, 100c
        0x9400_03fe, // 1008: bl 2000
        0x9400_03fd, // 100c: bl 2000
        0xf100_0400, // 1010: subs x0, x0, #1
        0x54ff_ffe1, // 1014: b.ne 1010
        0x1400_03fa, // 1018: b 2000
    ]);
    assert_eq!(caller.return_sites(0x2000), [Some((0x1004, false)), Some((0x100c, true)), None]);
}

#[test]
fn the_entry_moves_past_no_ops_unless_they_keep_it_out_of_a_loop() {
    const NOP: u32 = 0xd503_201f;
    assert_eq!(file(&[NOP, NOP, PUSH_FRAME, POP_FRAME, RET]).survey().entry, stepped(0x1008));
    // subs x0, x0, #1; b.ne 1004
    assert_eq!(file(&[NOP, 0xf100_0400, 0x54ff_ffe1, RET]).survey().entry, stepped(0x1000));
}

#[test]
fn a_return_site_takes_no_probe_if_a_handler_goes_on_there() {
    // bl 2000; ret; and a landing pad: b 1004
    assert_eq!(file(&[0x9400_0400, RET, 0x17ff_ffff]).return_sites(0x2000), [None]);
    // The same with the handler in a cold part: b 2000; and there: b 1004
    let split = file(&[0x9400_0800, RET, 0x1400_03fe]).with(None, code(&[0x17ff_fc01]));
    assert_eq!(split.return_sites(0x3000), [None]);
}

#[test]
fn a_stack_pointer_from_other_memory_or_an_argument_is_a_switch() {
    const MOV_SP_X3: u32 = 0x9100_007f;
    let loads = |before: &[u32]| file(&[before, &[MOV_SP_X3, RET]].concat()).stack_loads();
    assert_eq!(loads(&[]), [[0x1000, 0x1004]]);
    assert_eq!(loads(&[0xf940_0023]), [[0x1004, 0x1008]]); // ldr x3, [x1]
    assert_eq!(loads(&[0xa940_0c02]), [[0x1004, 0x1008]]); // ldp x2, x3, [x0]
    // ldr x1, [sp, #8]; ldr x3, [x1]
    assert_eq!(loads(&[0xf940_07e1, 0xf940_0023]), [[0x1008, 0x100c]]);
    // mov x3, sp; sub x3, x3, x0
    assert!(loads(&[0x9100_03e3, 0xcb00_0063]).is_empty());
    // sub x1, x29, #256; ldr x3, [x1]
    assert!(loads(&[0xd104_03a1, 0xf940_0023]).is_empty());
}
