//! The bounds of a function in assembly that has neither a size nor an unwind entry.

use std::{collections::BTreeMap, ops::Range};

use super::{Architecture, Text, decode, instruction::Flow};
use crate::base::Address;

/// Such functions are short, and each instruction is decoded by itself.
const MOST_INSTRUCTIONS: usize = 4096;

/// The code that can run from the start of `room` without leaving it, so none of the data that may
/// follow. `None` if that code has a hole, which may be data too.
pub fn reached_extent(text: &impl Text, room: &Range<Address>) -> Option<Range<Address>> {
    let text = &OnlyBytes(text);
    let (mut reached, mut paths) = (BTreeMap::new(), vec![room.start]);
    while let Some(address) = paths.pop() {
        if room.contains(&address) && !reached.contains_key(&address) {
            let instruction = decode::decode_one(text, address)?;
            reached.insert(address, instruction.end);
            (reached.len() <= MOST_INSTRUCTIONS).then_some(())?;
            paths.extend(instruction.falls_through().then_some(instruction.end));
            paths.extend(instruction.target());
        }
    }
    let extent = room.start..*reached.values().next_back()?;
    let code = decode::sweep(text, extent.clone()).ok()?;
    code.iter()
        .all(|it| it.flow == Flow::Nop || reached.contains_key(&it.address))
        .then_some(extent)
}

/// Code of which no bounds are known. Decoding a jump table asks for some, which would lead back here.
struct OnlyBytes<'a, T>(&'a T);

impl<T: Text> Text for OnlyBytes<'_, T> {
    fn architecture(&self) -> Architecture {
        self.0.architecture()
    }

    fn extent(&self, _: Address) -> Option<Range<Address>> {
        None
    }

    fn end_of_code(&self, _: Address) -> Option<Address> {
        None
    }

    fn bytes(&self, range: Range<Address>) -> Option<&[u8]> {
        self.0.bytes(range)
    }

    fn name(&self, _: Address) -> Option<&str> {
        None
    }

    fn is_go(&self, _: Address) -> bool {
        false
    }

    fn has_handlers(&self) -> bool {
        false
    }

    fn behind_stub(&self, _: Address) -> Option<Address> {
        None
    }
}
