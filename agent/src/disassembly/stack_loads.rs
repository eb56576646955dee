//! Finds the instructions with which a program's own code switches stacks.
//!
//! Compilers also set the stack pointer, for `alloca` and for aligned frames, but to a value that
//! they derive from the stack pointer or keep in the frame. A switch takes it from other memory, or
//! from an argument.

use std::ops::Range;

use super::{
    Architecture, ProbePoint, Text, arm64, decode,
    transfer::{Convention, Registers, Transfer},
    x86,
};
use crate::base::Address;

/// The longest code without a symbol or an unwind entry that is taken for assembly. A longer
/// stretch may well be a table, which a breakpoint would corrupt.
const LONGEST_GAP: u64 = 4096;
/// How many instructions after a load may be passed over to find one that takes a probe.
const PROBE_WITHIN: usize = 2;

/// Scans `code`, which lies at `start`, for bytes that look like such a load.
pub fn likely_stack_loads(
    architecture: Architecture,
    (start, code): (Address, &[u8]),
) -> Vec<Address> {
    let (offsets, convention) = match architecture {
        Architecture::Arm64 => (arm64::stack_writes(code), &arm64::CONVENTION),
        Architecture::X86_64 => (x86::stack_writes(code), &x86::CONVENTION),
    };
    let likely = |offset: usize| {
        let address = Address(start.0.wrapping_add(offset as u64));
        let transfer = transfers(architecture, address, &code[offset..]).next()??;
        let is_own = transfer.read.meets(convention.own().and(convention.preserved))
            || transfer.pointers.meets(convention.own());
        (transfer.written.meets(convention.stack_pointer) && !is_own).then_some(address)
    };
    offsets.into_iter().filter_map(likely).collect()
}

/// The places for a probe on the load at `address` and for one after it, if it is a switch. `read`
/// gives code without keeping it, since most of the likely loads are none.
pub fn stack_load(
    text: &impl Text,
    address: Address,
    read: impl FnOnce(Range<Address>) -> Option<Vec<u8>>,
) -> Option<[ProbePoint; 2]> {
    let extent = text.extent(address).or_else(|| gap_around(text, address))?;
    let (start, architecture) = (extent.start, text.architecture());
    let code: Vec<_> = transfers(architecture, start, &read(extent)?).collect::<Option<_>>()?;
    let index = code.iter().position(|it| it.place.start == address)?;
    let convention = match architecture {
        Architecture::Arm64 => &arm64::CONVENTION,
        Architecture::X86_64 => &x86::CONVENTION,
    };
    if text.is_go(address) || !convention.is_switch(&code[index], &code[..index]) {
        return None;
    }
    let mut after = decode::decode_from(text, code[index].place.end).take(PROBE_WITHIN);
    Some([super::spot_at(text, address)?, after.find_map(|it| it.spot())?])
}

/// Decodes all of `code`. An item is `None` for bytes that are no instruction.
fn transfers(
    architecture: Architecture,
    start: Address,
    code: &[u8],
) -> Box<dyn Iterator<Item = Option<Transfer>> + '_> {
    match architecture {
        Architecture::Arm64 => Box::new(arm64::transfers(start, code)),
        Architecture::X86_64 => Box::new(x86::transfers(start, code)),
    }
}

/// The code between the two functions whose bounds are known, if that is short.
fn gap_around(text: &impl Text, address: Address) -> Option<Range<Address>> {
    let known = |address: Option<u64>| text.extent(Address(address?));
    let below = (1..LONGEST_GAP).find_map(|distance| known(address.0.checked_sub(distance)))?;
    let above = (1..LONGEST_GAP).find_map(|distance| known(address.0.checked_add(distance)));
    Some(below.end..above.map(|above| above.start).or_else(|| text.end_of_code(address))?)
        .filter(|gap| gap.end.0 - gap.start.0 <= LONGEST_GAP)
}

impl Convention {
    fn own(&self) -> Registers {
        self.stack_pointer.and(self.frame_pointer)
    }

    /// Follows the value that `load` gives the stack pointer back through the code `before` it.
    fn is_switch(&self, load: &Transfer, before: &[Transfer]) -> bool {
        let (mut values, mut pointers) = (load.read, load.pointers);
        let mut is_loaded = pointers != Registers::NONE;
        for earlier in before.iter().rev().take_while(|it| !it.is_return) {
            if values.and(pointers).meets(self.own()) {
                return false;
            }
            if earlier.written.meets(pointers) {
                // A pointer that was saved in the frame can point anywhere.
                pointers = pointers.without(earlier.written).and(earlier.read);
            }
            if earlier.written.meets(values) {
                values = values.without(earlier.written).and(earlier.read);
                pointers = pointers.and(earlier.pointers);
                is_loaded |= earlier.pointers != Registers::NONE;
            }
        }
        let is_argument = values != Registers::NONE && !values.meets(self.preserved);
        (is_loaded || is_argument) && !values.and(pointers).meets(self.own())
    }
}
