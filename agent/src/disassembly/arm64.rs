//! Decodes arm64. What can be probed follows the kernel's `arch/arm64/kernel/probes/`.

use std::ops::Range;

use agent_common::threads::Epilogue;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction as Decoded, Opcode, Operand};

use super::{
    EarlyExit, Text,
    flaw::Flaw,
    instruction::{Flow, Instruction, Probing},
    transfer::{Convention, Registers, Transfer},
};
use crate::base::Address;

const WORD: u64 = 4;
const LINK_REGISTER: u16 = 30;
const STACK_POINTER: u16 = 31;

const ADD_X12_TO_STACK_POINTER: u32 = 0x8b2c_63ff;
const ADD_X13_TO_STACK_POINTER: u32 = 0x8b2d_63ff;

/// How many instructions a compiler may put between reading a jump table and the jump.
const LOOK_BACK: usize = 24;

/// The instructions whose bits under `mask` equal `bits`.
struct Encoding {
    mask: u32,
    bits: u32,
}

pub const CONVENTION: Convention = Convention {
    stack_pointer: Registers::of(STACK_POINTER as u32),
    frame_pointer: Registers::of(29),
    // x19 to x28.
    preserved: Registers(0x3ff << 19),
};

/// `add sp, xN, #IMMEDIATE`, of which `mov sp, xN` is a case.
const ADD_TO_STACK_POINTER: Encoding = Encoding { mask: 0xff80_001f, bits: 0x9100_001f };
/// `add xD, xN, #IMMEDIATE`, without a shift.
const ADD_IMMEDIATE: Encoding = Encoding { mask: 0xffc0_0000, bits: 0x9100_0000 };
/// `retaa` and `retab`
const AUTHENTICATED_RETURN: Encoding = Encoding { mask: 0xffff_fbff, bits: 0xd65f_0bff };
const BRANCH_OR_SYSTEM: Encoding = Encoding { mask: 0x1c00_0000, bits: 0x1400_0000 };
const BTI: Encoding = Encoding { mask: 0xffff_ff3f, bits: 0xd503_241f };
const EXCLUSIVE: Encoding = Encoding { mask: 0x3f80_0000, bits: 0x0800_0000 };
const LITERAL_LOAD: Encoding = Encoding { mask: 0x3b00_0000, bits: 0x1800_0000 };
const MEMORY_COPY_OR_SET: Encoding = Encoding { mask: 0x3b20_0c00, bits: 0x1900_0400 };
const NOP: Encoding = Encoding { mask: !0, bits: 0xd503_201f };
const READ_THREAD_POINTER: Encoding = Encoding { mask: !0x1f, bits: 0xd53b_d040 };
const SME: Encoding = Encoding { mask: 0x9e00_0000, bits: 0x8000_0000 };
const SVE: Encoding = Encoding { mask: 0x1e00_0000, bits: 0x0400_0000 };

#[derive(Clone, Copy)]
struct Word {
    address: Address,
    bits: u32,
    decoded: Option<Decoded>,
}

pub fn sweep(text: &impl Text, start: Address, bytes: &[u8]) -> Result<Vec<Instruction>, Flaw> {
    let (words, rest) = bytes.as_chunks::<{ WORD as usize }>();
    if !rest.is_empty() || !start.0.is_multiple_of(WORD) {
        return Err(Flaw::Undecodable(start));
    }
    let code: Vec<_> = decode(start, words).collect();
    // A constant can look like a return, and a probe on it would change its value.
    let constants: Vec<_> = code.iter().filter_map(Word::constant).collect();
    let describe = |(index, word): (usize, &Word)| {
        let opaque = |flow| Instruction {
            address: word.address,
            end: Address(word.address.0.wrapping_add(WORD)),
            flow,
            probing: Probing::Unfit,
            stack_growth: None,
            is_passable: false,
            has_optional_prefix: false,
            taken_address: None,
        };
        if constants.iter().any(|it| it.contains(&word.address)) {
            return Ok(opaque(Flow::Stop));
        }
        match &word.decoded {
            Some(decoded) => Ok(Instruction {
                probing: probing(word, decoded),
                stack_growth: stack_growth(decoded),
                is_passable: is_passable(word, decoded),
                taken_address: word.target().filter(|_| decoded.opcode == Opcode::ADR),
                ..opaque(flow(text, word, decoded, &code[..index]))
            }),
            // The decoder lacks these extensions, none of which branches.
            None if word.is(&SVE) || word.is(&SME) => {
                Ok(Instruction { probing: Probing::Stepped, ..opaque(Flow::Next) })
            }
            None if word.is(&MEMORY_COPY_OR_SET) => Ok(opaque(Flow::Next)),
            // Go ends functions with constants, some of which nothing loads.
            None if text.is_go(word.address) => Ok(opaque(Flow::Stop)),
            None => Err(Flaw::Undecodable(word.address)),
        }
    };
    code.iter().enumerate().map(describe).collect()
}

/// The addresses that `code` computes with an `adrp` for the page and an `add` for the rest.
pub fn paged_addresses(start: Address, code: &[u8]) -> Vec<Address> {
    let (mut pages, mut addresses) = ([None; 32], Vec::new());
    for word in decode(start, code.as_chunks().0) {
        let register = |shift: u32| (word.bits >> shift & 31) as usize;
        if word.decoded.is_some_and(|it| it.opcode == Opcode::ADRP) {
            pages[register(0)] = word.target().map(|target| target.0 & !0xfff);
        } else if word.is(&ADD_IMMEDIATE) {
            let within = u64::from(word.bits >> 10 & 0xfff);
            addresses.extend(pages[register(5)].map(|page| Address(page | within)));
        }
    }
    addresses
}

fn decode(start: Address, words: &[[u8; 4]]) -> impl Iterator<Item = Word> {
    (0..).zip(words).map(move |(index, bytes)| Word {
        address: Address(start.0.wrapping_add(index * WORD)),
        bits: u32::from_le_bytes(*bytes),
        decoded: InstDecoder::default().decode(&mut U8Reader::new(bytes)).ok(),
    })
}

/// What stands in for the return at `address`, if that authenticates and so takes no probe.
pub fn early_exit(text: &impl Text, address: Address) -> Option<EarlyExit> {
    use Operand::{RegPostIndex, RegisterOrSP};
    let start = Address(address.0.checked_sub(WORD)?);
    let bytes = text.bytes(start..Address(address.0 + WORD))?;
    let [before, exit] = decode(start, bytes.as_chunks().0).collect::<Vec<_>>().try_into().ok()?;
    let decoded = before.decoded.filter(|_| exit.is(&AUTHENTICATED_RETURN))?;
    (probing(&before, &decoded) == Probing::Stepped && !before.is(&BRANCH_OR_SYSTEM))
        .then_some(())?;
    let link = decoded.operands[..2].iter().position(|it| register(it) == Some(LINK_REGISTER));
    let pops = matches!(decoded.opcode, Opcode::LDR | Opcode::LDP)
        && decoded.operands.iter().any(|it| matches!(it, RegPostIndex(STACK_POINTER, _)));
    let in_units = |unit: i64| {
        let bytes = -stack_growth(&decoded)?;
        u8::try_from(bytes / unit).ok().filter(|_| bytes % unit == 0)
    };
    let (epilogue, operand) = match (link, decoded.operands) {
        (Some(0), _) if pops => (Epilogue::POPS_LINK_FIRST, in_units(16)?),
        (Some(_), _) if pops => (Epilogue::POPS_LINK_SECOND, in_units(16)?),
        (Some(_), _) => return None,
        _ if let Some(operand) = in_units(16) => (Epilogue::POPS, operand),
        _ if let Some(operand) = in_units(4096) => (Epilogue::POPS_PAGES, operand),
        (_, [RegisterOrSP(_, STACK_POINTER), ..]) => match before.bits {
            ADD_X12_TO_STACK_POINTER => (Epilogue::POPS_X12, 0),
            ADD_X13_TO_STACK_POINTER => (Epilogue::POPS_X13, 0),
            _ => return None,
        },
        _ => return None,
    };
    Some(EarlyExit { address: start, epilogue, operand })
}

/// Whether `address` lies between an exclusive load and its store, which a trap makes fail for ever.
pub fn is_exclusive(text: &impl Text, function: Address, address: Address) -> bool {
    const IS_LOAD: u32 = 1 << 22;
    let start = function.max(Address(address.0.saturating_sub(LOOK_BACK as u64 * WORD)));
    let before = text.bytes(start..address).unwrap_or_default();
    let last = decode(start, before.as_chunks().0).filter(|word| word.is(&EXCLUSIVE)).last();
    last.is_some_and(|word| word.bits & IS_LOAD != 0)
}

/// The offsets of the words that set the stack pointer from another register.
pub fn stack_writes(code: &[u8]) -> Vec<usize> {
    let Encoding { mask, bits } = ADD_TO_STACK_POINTER;
    let is_wanted = |word: u32| word & mask == bits && word >> 5 & 31 != u32::from(STACK_POINTER);
    let words = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).enumerate();
    words.filter(|&(_, word)| is_wanted(word)).map(|(index, _)| index * WORD as usize).collect()
}

pub fn transfers(start: Address, code: &[u8]) -> impl Iterator<Item = Option<Transfer>> {
    decode(start, code.as_chunks().0).map(|word| {
        let place = word.address..Address(word.address.0.wrapping_add(WORD));
        let plain = Transfer { place, ..Transfer::default() };
        let Some(Decoded { opcode, operands }) = word.decoded else {
            return (word.is(&SVE) || word.is(&SME) || word.is(&MEMORY_COPY_OR_SET))
                .then_some(plain);
        };
        let set = |operands: &[Operand]| operands.iter().map(general_register).collect();
        Some(match operands.iter().enumerate().find_map(|(at, it)| Some((at, pointer(it)?))) {
            _ if word.is(&BRANCH_OR_SYSTEM) => {
                Transfer { is_return: opcode == Opcode::RET, ..plain }
            }
            Some((at, pointer)) if matches!(opcode, Opcode::LDR | Opcode::LDUR | Opcode::LDP) => {
                Transfer {
                    written: set(&operands[..at]),
                    pointers: Registers::of(pointer.into()),
                    ..plain
                }
            }
            Some(_) => plain,
            None => Transfer { written: set(&operands[..1]), read: set(&operands[1..]), ..plain },
        })
    })
}

/// Register 31 is the stack pointer in some operands, and reads as zero in the others.
fn general_register(operand: &Operand) -> Registers {
    let is_real =
        |&number: &u16| number != STACK_POINTER || matches!(operand, Operand::RegisterOrSP(..));
    register(operand).filter(is_real).map_or(Registers::NONE, |number| Registers::of(number.into()))
}

/// The base register of an operand in memory.
fn pointer(operand: &Operand) -> Option<u16> {
    match *operand {
        Operand::RegPreIndex(base, ..)
        | Operand::RegPostIndex(base, _)
        | Operand::RegPostIndexReg(base, _)
        | Operand::RegRegOffset(base, ..) => Some(base),
        _ => None,
    }
}

impl Word {
    fn is(&self, class: &Encoding) -> bool {
        self.bits & class.mask == class.bits
    }

    fn target(&self) -> Option<Address> {
        self.decoded?.operands.iter().find_map(|operand| match operand {
            Operand::PCOffset(offset) => Some(Address(self.address.0.wrapping_add_signed(*offset))),
            _ => None,
        })
    }

    /// The addresses that a literal load reads from among the code.
    fn constant(&self) -> Option<Range<Address>> {
        let start = self.target().filter(|_| self.is(&LITERAL_LOAD))?;
        let is_vector = self.bits >> 26 & 1 == 1;
        let size = match self.bits >> 30 {
            0b01 => 8,
            0b10 if is_vector => 16,
            0b11 => return None, // A prefetch.
            _ => 4,
        };
        Some(start..Address(start.0.saturating_add(size)))
    }
}

fn flow(text: &impl Text, word: &Word, decoded: &Decoded, before: &[Word]) -> Flow {
    use Opcode as O;
    match (decoded.opcode, word.target()) {
        _ if word.is(&NOP) => Flow::Nop,
        (O::B, Some(target)) => Flow::Jump(target),
        (O::Bcc(_) | O::BCcc(_) | O::CBZ | O::CBNZ | O::TBZ | O::TBNZ, Some(target)) => {
            Flow::Branch(target)
        }
        (O::BL | O::BLR | O::BLRAA | O::BLRAAZ | O::BLRAB | O::BLRABZ, _) => Flow::Call,
        (O::BR, _) if is_switch(text, word, decoded, before) => Flow::Table,
        (O::RET, _) if register(&decoded.operands[0]).is_some_and(|it| it != LINK_REGISTER) => {
            Flow::Pointer
        }
        (O::BR | O::BRAA | O::BRAAZ | O::BRAB | O::BRABZ, _) => Flow::Pointer,
        (
            O::RET
            | O::RETAA
            | O::RETAB
            | O::RETAASPPC
            | O::RETABSPPC
            | O::RETAASPPCR
            | O::RETABSPPCR,
            _,
        ) => Flow::Return,
        (O::SVC, _) => Flow::SystemCall,
        (O::UDF | O::BRK | O::HLT, _) => Flow::Stop,
        _ => Flow::Next,
    }
}

fn is_switch(text: &impl Text, word: &Word, jump: &Decoded, before: &[Word]) -> bool {
    let Some((writer, before)) = last_writer(before, &jump.operands[0]) else { return false };
    let is_indexed = |load: &Decoded| matches!(load.operands[1], Operand::RegRegOffset(..));
    let is_case_offset_or_base = |source: Decoded| match source.opcode {
        Opcode::ADR => true,
        Opcode::LDRB | Opcode::LDRH | Opcode::LDRSW => is_indexed(&source),
        _ => false,
    };
    match writer.opcode {
        // Go's tables hold whole addresses, and it makes no tail calls through pointers.
        Opcode::LDR => is_indexed(&writer) && text.is_go(word.address),
        Opcode::ADD | Opcode::SUB if register(&writer.operands[2]).is_some() => {
            let mut sources = writer.operands[1..].iter().filter_map(|it| last_writer(before, it));
            sources.any(|(source, _)| is_case_offset_or_base(source))
        }
        _ => false,
    }
}

/// The last instruction whose first operand is the register `operand`, and the code before it.
fn last_writer<'a>(code: &'a [Word], operand: &Operand) -> Option<(Decoded, &'a [Word])> {
    let wanted = register(operand)?;
    (code.iter().enumerate().rev().take(LOOK_BACK))
        .map_while(|(index, word)| Some((word.decoded?, &code[..index])))
        .take_while(|(it, _)| !matches!(it.opcode, Opcode::B | Opcode::BR | Opcode::RET))
        .find(|(it, _)| register(&it.operands[0]) == Some(wanted))
}

fn register(operand: &Operand) -> Option<u16> {
    match *operand {
        Operand::Register(_, number)
        | Operand::RegisterOrSP(_, number)
        | Operand::RegShift(_, _, _, number) => Some(number),
        _ => None,
    }
}

fn stack_growth(decoded: &Decoded) -> Option<i64> {
    use Operand::{ImmShift, Immediate, RegPostIndex, RegPostIndexReg, RegPreIndex, RegisterOrSP};
    if let [RegisterOrSP(_, STACK_POINTER), source, amount, _] = decoded.operands {
        let amount = match (source, amount) {
            (RegisterOrSP(_, STACK_POINTER), Immediate(amount)) => i64::from(amount),
            (RegisterOrSP(_, STACK_POINTER), ImmShift(amount, shift)) => i64::from(amount) << shift,
            _ => return None,
        };
        return Some(if decoded.opcode == Opcode::SUB { amount } else { -amount });
    }
    let growth = |operand: &Operand| match *operand {
        RegPreIndex(STACK_POINTER, offset, true) | RegPostIndex(STACK_POINTER, offset) => {
            Some(-i64::from(offset))
        }
        RegPostIndexReg(STACK_POINTER, _) => None,
        _ => Some(0),
    };
    decoded.operands.iter().map(growth).sum()
}

fn is_passable(word: &Word, decoded: &Decoded) -> bool {
    let may_write_link = decoded.operands[..2].iter().any(|it| register(it) == Some(LINK_REGISTER));
    // A trap between an exclusive load and its store makes the store fail, for ever.
    stack_growth(decoded) == Some(0) && !may_write_link && !word.is(&EXCLUSIVE)
}

fn probing(word: &Word, decoded: &Decoded) -> Probing {
    use Opcode as O;
    match decoded.opcode {
        O::ADR
        | O::ADRP
        | O::B
        | O::BL
        | O::BR
        | O::BLR
        | O::RET
        | O::Bcc(_)
        | O::CBZ
        | O::CBNZ
        | O::TBZ
        | O::TBNZ => Probing::Emulated,
        O::PACIASP | O::PACIBSP | O::PACIAZ | O::PACIBZ | O::DMB(_) => Probing::Stepped,
        _ if word.is(&NOP) || word.is(&BTI) || word.is(&READ_THREAD_POINTER) => Probing::Stepped,
        O::UDF => Probing::Unfit,
        // Older kernels emulate a literal load as if it read their own memory; newer reject it.
        _ if [BRANCH_OR_SYSTEM, LITERAL_LOAD, EXCLUSIVE, MEMORY_COPY_OR_SET]
            .iter()
            .any(|class| word.is(class)) =>
        {
            Probing::Unfit
        }
        _ => Probing::Stepped,
    }
}
