//! Writes machine code as assembly, for people.

use iced_x86::{DecoderOptions, Formatter, GasFormatter, OpKind};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Opcode, Operand};

use super::Architecture;

pub struct ListedInstruction {
    pub address: u64,
    pub text: String,
    /// The address that a direct branch goes to.
    pub target: Option<u64>,
}

/// Bytes that are no instruction are listed as such, and decoding goes on after them.
pub fn list(architecture: Architecture, start: u64, bytes: &[u8]) -> Vec<ListedInstruction> {
    match architecture {
        Architecture::Arm64 => {
            let words = bytes.as_chunks().0.iter().zip((0..).step_by(4));
            words.map(|(word, offset)| of_arm64(start.wrapping_add(offset), *word)).collect()
        }
        Architecture::X86_64 => of_x86(start, bytes),
    }
}

fn of_arm64(address: u64, word: [u8; 4]) -> ListedInstruction {
    let Ok(decoded) = InstDecoder::default().decode(&mut U8Reader::new(&word)) else {
        let text = format!(".inst {:#010x}", u32::from_le_bytes(word));
        return ListedInstruction { address, text, target: None };
    };
    let offset = decoded.operands.iter().find_map(|operand| match operand {
        Operand::PCOffset(offset) => Some(*offset),
        _ => None,
    });
    let is_page = decoded.opcode == Opcode::ADRP;
    let base = if is_page { address & !0xfff } else { address };
    let (text, target) = (decoded.to_string(), offset.map(|it| base.wrapping_add_signed(it)));
    // The decoder writes the last operand as a distance, such as `$+0x20`.
    let text = match text.split_once('$').zip(target) {
        Some(((before, _), target)) => format!("{before}{target:#x}"),
        None => text,
    };
    ListedInstruction { address, text, target: target.filter(|_| !is_page) }
}

fn of_x86(start: u64, bytes: &[u8]) -> Vec<ListedInstruction> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_rip_relative_addresses(true);
    let decoder = iced_x86::Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
    let listed = decoder.into_iter().map(|decoded| {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        let is_direct = decoded.op0_kind() == OpKind::NearBranch64;
        let target = is_direct.then(|| decoded.near_branch_target());
        ListedInstruction { address: decoded.ip(), text, target }
    });
    listed.collect()
}

/// The address and the length of each instruction from `start` on, and whether it is a branch.
pub fn outline(architecture: Architecture, start: u64, bytes: &[u8]) -> Vec<(u64, u64, bool)> {
    match architecture {
        Architecture::Arm64 => {
            // The group of branches also has the system instructions, whose first byte tells them.
            let is_branch = |word: u32| word >> 26 & 7 == 5 && !matches!(word >> 24, 0xd4 | 0xd5);
            let words = bytes.as_chunks().0.iter().zip((start..).step_by(4));
            words
                .map(|(word, address)| (address, 4, is_branch(u32::from_le_bytes(*word))))
                .collect()
        }
        Architecture::X86_64 => {
            let decoded =
                iced_x86::Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter();
            decoded
                .map(|it| {
                    (it.ip(), it.len() as u64, it.flow_control() != iced_x86::FlowControl::Next)
                })
                .collect()
        }
    }
}

/// The bytes and the operands are those of the architectures' manuals.
#[test]
fn both_architectures_are_listed_with_absolute_targets() {
    let texts = |architecture, bytes: &[u8]| {
        let listed = list(architecture, 0x1234, bytes).into_iter();
        listed
            .map(|it| format!("{:x} {} {:x?}", it.address, it.text, it.target))
            .collect::<Vec<_>>()
    };
    let words: [u32; 4] = [0xf940_0420, 0x97ff_ffff, 0xb000_0001, 0x0200_0000];
    assert_eq!(
        texts(Architecture::Arm64, &words.map(u32::to_le_bytes).concat()),
        [
            "1234 ldr x0, [x1, #0x8] None",
            "1238 bl 0x1234 Some(1234)",
            "123c adrp x1, 0x2000 None",
            "1240 .inst 0x02000000 None"
        ]
    );
    assert_eq!(
        texts(Architecture::X86_64, &[0x48, 0x8b, 0x47, 0x10, 0x75, 0xfa, 0xc3]),
        ["1234 mov 0x10(%rdi),%rax None", "1238 jne 0x1234 Some(1234)", "123a ret None"]
    );
}
