//! Linkers keep the debug information of code that they discard, and put it at address 0. That of a
//! long function then overlaps the first code of a library or a position-independent executable. Pure.

use gimli::{Reader, UnitOffset, UnitRef};

/// `DW_LNE_set_address` with a length of 9, and then the address 0.
const START_AT_ZERO: [u8; 11] = [0, 9, 2, 0, 0, 0, 0, 0, 0, 0, 0];
const OPCODE_SIZE: usize = 3;

/// Moves such lines of `.debug_line` to the last address, where readers ignore them.
pub fn hide_lines(section: &mut [u8]) {
    for start in 0..section.len() {
        if section[start..].starts_with(&START_AT_ZERO) {
            section[start..][OPCODE_SIZE..START_AT_ZERO.len()].fill(0xff);
        }
    }
}

pub fn is_function<R: Reader>(
    unit: UnitRef<'_, R>,
    entry: UnitOffset<R::Offset>,
) -> gimli::Result<bool> {
    // In a range list linkers write 1, since 0 can end the list.
    Ok(unit.die_ranges(&unit.entry(entry)?)?.next()?.is_some_and(|range| range.begin <= 1))
}
