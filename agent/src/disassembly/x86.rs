//! Decodes x86-64. What can be probed follows the kernel's `arch/x86/kernel/uprobes.c`.

use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction as Decoded,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::{
    Text,
    cold::is_named_cold,
    flaw::Flaw,
    instruction::{Flow, Instruction, Probing},
    transfer::{Convention, Registers, Transfer},
};
use crate::base::Address;

/// How many instructions a compiler may put between reading a jump table and the jump.
const LOOK_BACK: usize = 24;

/// ES, CS, SS, DS and LOCK.
const REJECTED_PREFIXES: [u8; 5] = [0x26, 0x2e, 0x36, 0x3e, 0xf0];
/// FS, GS, the operand and address sizes, REPNE and REP.
const OTHER_PREFIXES: [u8; 6] = [0x64, 0x65, OPERAND_SIZE, 0x67, 0xf2, 0xf3];
const OPERAND_SIZE: u8 = 0x66;
const LOCK: u8 = 0xf0;

pub const CONVENTION: Convention = Convention {
    stack_pointer: Registers::of(4),
    frame_pointer: Registers::of(5),
    // rbx, and r12 to r15.
    preserved: Registers(1 << 3 | 0xf << 12),
};

/// The offsets of bytes that look like a `mov`, `lea` or `xchg` with a register field of `rsp`.
pub fn stack_writes(code: &[u8]) -> Vec<usize> {
    let is_wanted = |bytes: &[u8]| match *bytes {
        [0x48 | 0x4c, 0x89, operands] => operands & 0o307 == 0o304,
        [0x48 | 0x49, 0x87 | 0x8b | 0x8d, operands] => operands & 0o070 == 0o040,
        _ => false,
    };
    code.windows(3).enumerate().filter(|(_, bytes)| is_wanted(bytes)).map(|it| it.0).collect()
}

pub fn transfers(start: Address, code: &[u8]) -> impl Iterator<Item = Option<Transfer>> {
    let mut factory = InstructionInfoFactory::new();
    Decoder::with_ip(64, code, start.0, DecoderOptions::NONE).into_iter().map(move |decoded| {
        let general = |register: Register| match register.full_register() {
            register if register.is_gpr64() => Registers::of(register.number() as u32),
            _ => Registers::NONE,
        };
        let info = factory.info(&decoded);
        let used = |is_wanted: fn(OpAccess) -> bool| -> Registers {
            let wanted = info.used_registers().iter().filter(|used| is_wanted(used.access()));
            wanted.map(|used| general(used.register())).collect()
        };
        let pointers: Registers =
            info.used_memory().iter().map(|used| general(used.base())).collect();
        let mut read = used(|access| access != OpAccess::Write).without(pointers);
        if decoded.mnemonic() == Mnemonic::Xchg {
            read = read.without(CONVENTION.stack_pointer);
        }
        (!decoded.is_invalid()).then(|| Transfer {
            place: Address(decoded.ip())..Address(decoded.next_ip()),
            written: used(writes),
            read,
            pointers,
            is_return: decoded.flow_control() == FlowControl::Return,
        })
    })
}

pub fn sweep(text: &impl Text, start: Address, bytes: &[u8]) -> Result<Vec<Instruction>, Flaw> {
    let code: Vec<_> =
        Decoder::with_ip(64, bytes, start.0, DecoderOptions::NONE).into_iter().collect();
    let mut factory = InstructionInfoFactory::new();
    let describe = |(index, decoded): (usize, &Decoded)| {
        let address = Address(decoded.ip());
        let offset = address.0.wrapping_sub(start.0) as usize;
        let bytes = bytes.get(offset..offset + decoded.len()).filter(|_| !decoded.is_invalid());
        let bytes = bytes.ok_or(Flaw::Undecodable(address))?;
        let stack_growth = stack_growth(decoded, &mut factory);
        let mut memory = factory.info(decoded).used_memory().iter();
        let writes_stack = memory.any(|used| used.base() == Register::RSP && writes(used.access()));
        Ok(Instruction {
            address,
            end: Address(decoded.next_ip()),
            flow: flow(text, &code, index),
            probing: probing(decoded, bytes),
            stack_growth,
            is_passable: stack_growth == Some(0) && !writes_stack,
            has_optional_prefix: bytes.first() == Some(&LOCK),
            taken_address: decoded
                .is_ip_rel_memory_operand()
                .then(|| Address(decoded.ip_rel_memory_address())),
        })
    };
    code.iter().enumerate().map(describe).collect()
}

fn flow(text: &impl Text, code: &[Decoded], index: usize) -> Flow {
    let decoded = &code[index];
    let target = Address(decoded.near_branch_target());
    match (decoded.mnemonic(), decoded.flow_control()) {
        (Mnemonic::Nop, _) => Flow::Nop,
        (Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int, _) => Flow::SystemCall,
        (Mnemonic::Hlt, _) | (_, FlowControl::Interrupt | FlowControl::Exception) => Flow::Stop,
        (Mnemonic::Xbegin, _) | (_, FlowControl::ConditionalBranch) => Flow::Branch(target),
        (_, FlowControl::UnconditionalBranch) => Flow::Jump(target),
        (_, FlowControl::Call) if is_retpoline(code, target) => Flow::Pointer,
        (_, FlowControl::Call | FlowControl::IndirectCall) => Flow::Call,
        (_, FlowControl::IndirectBranch) if is_switch(text, decoded, &code[..index]) => Flow::Table,
        (_, FlowControl::IndirectBranch) => Flow::Pointer,
        (_, FlowControl::Return) => Flow::Return,
        (_, FlowControl::Next | FlowControl::XbeginXabortXend) => Flow::Next,
    }
}

/// A retpoline calls code that overwrites the return address and returns. Its `call` is the last
/// instruction to see the stack as a jump would.
fn is_retpoline(code: &[Decoded], callee: Address) -> bool {
    let Ok(index) = code.binary_search_by_key(&callee.0, Decoded::ip) else { return false };
    matches!(&code[index..], [store, last, ..] if store.code() == Code::Mov_rm64_r64
        && store.memory_base() == Register::RSP
        && store.memory_displacement64() == 0
        && last.mnemonic() == Mnemonic::Ret)
}

fn is_switch(text: &impl Text, jump: &Decoded, before: &[Decoded]) -> bool {
    let is_notrack = jump.segment_prefix() == Register::DS;
    if is_notrack || jump.op0_kind() == OpKind::Memory {
        return is_notrack || reads_case_address(text, jump, before);
    }
    let Some((writer, before)) = last_writer(before, jump.op0_register()) else { return false };
    let addends = match writer.mnemonic() {
        Mnemonic::Mov => return reads_case_address(text, writer, before),
        Mnemonic::Add => [writer.op0_register(), writer.op1_register()],
        Mnemonic::Lea => [writer.memory_base(), writer.memory_index()],
        _ => return false,
    };
    // Position-independent tables hold offsets from an address that the code knows.
    !addends.contains(&Register::None)
        && addends.iter().filter_map(|&addend| last_writer(before, addend)).any(|(source, _)| {
            match source.mnemonic() {
                Mnemonic::Movsxd => source.memory_index() != Register::None,
                Mnemonic::Lea => source.is_ip_rel_memory_operand(),
                _ => false,
            }
        })
}

/// Tells a table of cases from an array of function pointers, which is read in the same way.
fn reads_case_address(text: &impl Text, load: &Decoded, before: &[Decoded]) -> bool {
    if load.memory_index_scale() != 8 {
        return false;
    }
    if load.memory_base() != Register::None {
        // Go makes no tail calls through pointers.
        return text.is_go(Address(load.ip()));
    }
    let table = load.memory_displacement64();
    let first = text.bytes(Address(table)..Address(table.saturating_add(8)));
    match first.and_then(|first| first.try_into().ok()) {
        Some(first) => {
            let case = Address(u64::from_le_bytes(first));
            text.extent(case).is_some_and(|extent| extent.start != case)
                || is_named_cold(text, case)
        }
        // A switch checks its bounds.
        None => before.iter().rev().take(3).any(|it| it.mnemonic() == Mnemonic::Ja),
    }
}

/// The instruction that gave `register` its value, and the code before it.
fn last_writer(code: &[Decoded], register: Register) -> Option<(&Decoded, &[Decoded])> {
    let mut factory = InstructionInfoFactory::new();
    let runs_on = |it: &Decoded| {
        matches!(it.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch)
    };
    let (index, writer) = (code.iter().enumerate().rev().take(LOOK_BACK))
        .take_while(|(_, it)| runs_on(it))
        .find(|(_, it)| writes_register(it, register, &mut factory))?;
    Some((writer, &code[..index]))
}

fn writes_register(it: &Decoded, register: Register, factory: &mut InstructionInfoFactory) -> bool {
    let mut used = factory.info(it).used_registers().iter();
    used.any(|used| used.register().full_register() == register && writes(used.access()))
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn stack_growth(decoded: &Decoded, factory: &mut InstructionInfoFactory) -> Option<i64> {
    let names_stack = decoded.op0_register() == Register::RSP;
    let immediate = || decoded.try_immediate(1).ok().map(u64::cast_signed);
    match decoded.mnemonic() {
        // The callee takes back what a call pushes.
        Mnemonic::Call => Some(0),
        Mnemonic::Push | Mnemonic::Pop if !names_stack => {
            Some(-i64::from(decoded.stack_pointer_increment()))
        }
        Mnemonic::Sub if names_stack => immediate(),
        Mnemonic::Add if names_stack => immediate()?.checked_neg(),
        _ => (!writes_register(decoded, Register::RSP, factory)).then_some(0),
    }
}

fn probing(decoded: &Decoded, bytes: &[u8]) -> Probing {
    let is_prefix = |byte: &&u8| {
        REJECTED_PREFIXES.contains(byte) || OTHER_PREFIXES.contains(byte) || **byte >> 4 == 4
    };
    let (prefixes, opcode) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
    // The kernel takes the opcode after a VEX or EVEX prefix for a one-byte one, and so rejects
    // some vector instructions and emulates others as branches or no-ops.
    if decoded.encoding() != EncodingKind::Legacy
        || prefixes.iter().any(|prefix| REJECTED_PREFIXES.contains(prefix))
        || decoded.is_privileged()
        // A single step runs only one iteration of a repeated string instruction.
        || decoded.is_string_instruction()
        || decoded.op0_register() == Register::SS
    {
        return Probing::Unfit;
    }
    match opcode {
        // It would be emulated as the no-op that has the same opcode.
        [0x90] if decoded.mnemonic() == Mnemonic::Xchg => Probing::Unfit,
        // jcc, nop, call and jmp.
        [0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => {
            if prefixes.contains(&OPERAND_SIZE) { Probing::Unfit } else { Probing::Emulated }
        }
        // push of a register.
        [0x50..=0x57] if matches!(prefixes, [] | [0x41]) => Probing::Emulated,
        // pushf would keep the trap flag. The rest trap, or enter the kernel or a transaction.
        [0x9c | 0xcc..=0xcf | 0xf1, ..] | [0x0f, 0x05 | 0x0b | 0x34, ..] | [0xc7, 0xf8, ..] => {
            Probing::Unfit
        }
        _ => Probing::Stepped,
    }
}
