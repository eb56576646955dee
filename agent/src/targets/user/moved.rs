//! Finds the functions that a process runs from a copy, which no uprobe reaches.

use super::UserFunction;
use crate::{
    base::{Address, Process},
    symbol::{MappingFilter, MapsLine, ProcMaps},
};

/// For each function, whether the process runs it from a copy. All false if `maps` is unreadable.
pub fn moved_by<'a>(
    process: Process,
    functions: impl Iterator<Item = &'a UserFunction>,
) -> Vec<bool> {
    let maps = ProcMaps::of(process).ok();
    let lines: Vec<_> = maps.iter().flat_map(|maps| maps.lines(MappingFilter::All)).collect();
    let is_moved = |UserFunction { binary, entry, .. }: &UserFunction| {
        let is_own = |line: &MapsLine| line.shows(binary);
        is_replaced(&lines, is_own, |offset| binary.address_of(offset), entry.address)
    };
    functions.map(is_moved).collect()
}

/// Whether an executable mapping of something else lies where the file's `code` belongs. Any
/// remaining mapping of the file, even of its data, gives the load bias.
fn is_replaced(
    lines: &[MapsLine],
    is_own: impl Fn(&MapsLine) -> bool,
    linked_at: impl Fn(u64) -> Option<Address>,
    code: Address,
) -> bool {
    // The ends of a mapping can lie in the padding between segments.
    let places = lines.iter().filter(|line| is_own(line)).flat_map(|line| {
        let (start, length) = (line.range.start.0, line.range.end.0 - line.range.start.0);
        let place = |within: u64| {
            let bias = (start + within).wrapping_sub(linked_at(line.file_offset + within)?.0);
            Some(Address(code.0.wrapping_add(bias)))
        };
        [place(0), place(length - 1)]
    });
    let runs = |place: Address| {
        lines.iter().find(|line| line.range.contains(&place) && line.permissions.contains('x'))
    };
    let holders: Vec<_> = places.flatten().filter_map(runs).collect();
    let has_code = |line: &&MapsLine| is_own(line);
    !holders.is_empty() && !holders.iter().any(has_code)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of a file whose code is at 0x1000 to 0x4000, and whose data is linked a page further on.
    fn has_moved(maps: &str, code: u64) -> bool {
        let lines: Vec<_> = maps
            .lines()
            .filter_map(|line| MapsLine::parse(line.as_bytes(), MappingFilter::All))
            .collect();
        let linked_at = |offset| match offset {
            0..0x4000 => Some(Address(offset)),
            0x4800..0x5000 => Some(Address(offset + 0x1000)),
            _ => None,
        };
        is_replaced(&lines, |line| line.file.inode == 7, linked_at, Address(code))
    }

    #[test]
    fn only_the_code_in_the_copy_has_moved() {
        let maps = "90000-92000 r-xp 00000000 fe:00 7 /app\n\
                    92000-93000 r-xp 00000000 00:00 0\n\
                    93000-94000 r-xp 00003000 fe:00 7 /app\n";
        assert_eq!(
            [0x1100, 0x2100, 0x3100].map(|code| has_moved(maps, code)),
            [false, true, false]
        );
    }

    #[test]
    fn the_data_alone_shows_where_the_code_was() {
        let maps = "90000-94000 r-xp 00000000 00:0f 9 /anon_hugepage (deleted)\n\
                    95000-96000 rw-p 00004000 fe:00 7 /app\n";
        assert!(has_moved(maps, 0x1100));
    }

    #[test]
    fn a_file_that_is_only_read_has_moved_nothing() {
        assert!(!has_moved("90000-95000 r--p 00000000 fe:00 7 /app\n", 0x1100));
        assert!(!has_moved("90000-94000 r-xp 00000000 00:00 0\n", 0x1100));
    }
}
