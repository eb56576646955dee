use std::{fs, ops::Range, os::unix::ffi::OsStrExt};

use super::{processes::UNCHECKED_PROCESSES, *};
use crate::{
    base::{Address, FileId, Process, Ticks},
    symbol::{MappingFilter, Symbolizer},
};

/// Above the kernel's highest id, so that `/proc` knows nothing of them.
const PARENT: Process = Process(5_000_000);
const CHILD: Process = Process(5_000_001);

fn inode(inode: u64) -> Inode {
    Inode { file: FileId { device: 1, inode }, generation: 0 }
}

/// Maps the start of the file whose inode is `number`.
fn map(process: Process, range: Range<u64>, number: u64) -> ProcessChange {
    let backing = Backing::named(format!("/absent/lib{number}.so").as_bytes(), inode(number));
    let range = Address(range.start)..Address(range.end);
    ProcessChange::Mapped(process, LiveMapping { range, file_offset: 0, backing })
}

fn within(number: u64, offset: u64) -> LivePlace {
    LivePlace::File { inode: inode(number), offset }
}

fn after(changes: impl IntoIterator<Item = (u64, ProcessChange)>) -> LiveSymbolizer {
    let mut spaces = LiveSymbolizer::default();
    changes.into_iter().for_each(|(time, change)| spaces.apply(Ticks(time), change));
    spaces
}

#[inline(never)]
fn landmark() -> (Process, Address) {
    (Process(std::process::id()), Address(landmark as *const () as u64))
}

#[test]
fn a_later_mapping_splits_an_earlier_from_its_own_time_on() {
    let mut spaces =
        after([(10, map(PARENT, 0x1000..0x5000, 1)), (20, map(PARENT, 0x2000..0x3000, 2))]);
    assert_eq!(spaces.locate(PARENT, Address(0x2010), Ticks(9)), LivePlace::Unknown);
    assert_eq!(spaces.locate(PARENT, Address(0x2010), Ticks(19)), within(1, 0x1010));
    for forgotten in [0, 15, 25] {
        spaces.forget_before(Ticks(forgotten));
        let found = [0x1fff, 0x2000, 0x3000, 0x5000]
            .map(|pc| spaces.locate(PARENT, Address(pc), Ticks(25)));
        assert_eq!(found, [within(1, 0xfff), within(2, 0), within(1, 0x2000), LivePlace::Unknown]);
    }
}

#[test]
fn fork_inherits_and_exec_clears() {
    let mut spaces = after([
        (10, map(PARENT, 0x1000..0x2000, 1)),
        (20, ProcessChange::Forked { parent: PARENT, child: CHILD }),
        (30, map(PARENT, 0x1000..0x2000, 2)),
        (40, ProcessChange::Executed(CHILD)),
        (50, map(CHILD, 0x1000..0x2000, 3)),
        (60, ProcessChange::Exited(CHILD)),
    ]);
    let found = [35, 45, 55].map(|time| spaces.locate(CHILD, Address(0x1000), Ticks(time)));
    assert_eq!(found, [within(1, 0), LivePlace::Unknown, within(3, 0)]);

    spaces.forget_before(Ticks(61));
    assert_eq!(spaces.processes.spaces.processes().collect::<Vec<_>>(), [PARENT]);
    assert_eq!(spaces.location(within(3, 0)).to_string(), "[lib3.so]");
}

#[test]
fn a_running_process_is_read_from_proc_and_again_after_a_loss() {
    let (this, pc) = landmark();
    let mut spaces = LiveSymbolizer::default();
    let location = spaces.locate(this, pc, Ticks(0));
    let program = std::env::current_exe().unwrap();
    let program = program.file_name().unwrap().display();
    assert_eq!(
        spaces.location(location).to_string(),
        format!("{}::landmark [{program}]", module_path!())
    );

    spaces.apply(Ticks(10), map(this, pc.0..pc.0 + 1, 1));
    spaces.apply(Ticks(20), ProcessChange::Lost);
    assert_eq!([15, 25].map(|time| spaces.locate(this, pc, Ticks(time))), [within(1, 0), location]);
}

#[test]
fn the_present_does_not_speak_for_what_has_since_been_replaced() {
    let (this, pc) = landmark();
    for change in [ProcessChange::Executed(this), map(this, pc.0..pc.0 + 1, 1)] {
        assert_eq!(after([(10, change)]).locate(this, pc, Ticks(5)), LivePlace::Unknown);
    }
}

#[test]
fn a_file_gives_names_after_its_process_only_if_it_is_the_same_inode() {
    let (this, pc) = landmark();
    let mut mapping = LiveMapping::all_of(this, MappingFilter::Code)
        .into_iter()
        .find(|it| it.range.contains(&pc))
        .unwrap();
    let program = std::env::current_exe().unwrap();
    let identity = FileId::of(&fs::metadata(&program).unwrap());
    for (number, is_named) in [(identity.inode, true), (identity.inode + 1, false)] {
        mapping.backing = Backing::named(program.as_os_str().as_bytes(), inode(number));
        let mut spaces = after([(0, ProcessChange::Mapped(PARENT, mapping.clone()))]);
        let location = spaces.locate(PARENT, pc, Ticks(1));
        assert_eq!(spaces.location(location).to_string().contains("landmark"), is_named);
    }
}

#[test]
fn lines_of_maps_are_named_by_what_backs_them() {
    for (line, name) in [
        ("1000-2000 r-xp 00001000 fe:00 7    /absent/my lib.so (deleted)", "[my lib.so]"),
        ("1000-2000 r-xp 00000000 00:00 0    [vdso]", "[vdso]"),
        ("1000-2000 --xp 00000000 00:00 0    [uprobes]", "[uprobes]"),
        ("1000-2000 rwxp 00000000 00:00 0 ", "[anon]"),
        ("1000-2000 rw-p 00000000 00:00 0    [heap]", "[unknown]"),
        ("1000-2000 r-xp", "[unknown]"),
    ] {
        let mut spaces = after(
            crate::symbol::MapsLine::parse(line.as_bytes(), MappingFilter::Code)
                .map(LiveMapping::listed)
                .map(|it| (0, ProcessChange::Mapped(PARENT, it))),
        );
        let location = spaces.locate(PARENT, Address(0x1800), Ticks(1));
        assert_eq!(spaces.location(location).to_string(), name, "{line}");
    }
}

#[test]
fn processes_whose_exits_go_unseen_do_not_pile_up() {
    let (this, pc) = landmark();
    let mut spaces = after([(0, map(this, pc.0..pc.0 + 1, 1))]);
    for round in 1..=10 * UNCHECKED_PROCESSES as u64 {
        let process = Process(PARENT.0 + round as u32);
        spaces.apply(Ticks(round), map(process, 0x1000..0x2000, 2));
        if round % 100 == 0 {
            spaces.forget_before(Ticks(round));
            assert_eq!(spaces.locate(process, Address(0x1000), Ticks(round)), within(2, 0));
        }
        assert!(spaces.processes.spaces.processes().len() < 2 * UNCHECKED_PROCESSES);
    }
    assert_eq!(spaces.locate(this, pc, Ticks(u64::MAX)), within(1, 0));
}

#[test]
fn mappings_at_ever_new_addresses_give_way_to_the_present_ones() {
    let (this, pc) = landmark();
    let pages = (1..=processes::SPARE_MAPPINGS as u64 + 1).map(|page| page << 12);
    let mut spaces = after([(0, ProcessChange::Executed(this))]);
    pages.for_each(|start| spaces.apply(Ticks(1), map(this, start..start + 1, 1)));
    assert_eq!(spaces.locate(this, Address(0x1000), Ticks(1)), within(1, 0));

    spaces.forget_before(Ticks(2));
    assert_eq!(spaces.locate(this, Address(0x1000), Ticks(2)), LivePlace::Unknown);
    let location = spaces.locate(this, pc, Ticks(2));
    assert!(spaces.location(location).to_string().contains("landmark"));
}

#[test]
fn files_without_recent_samples_are_forgotten() {
    let mut spaces = after([(0, map(PARENT, 0x1000..0x2000, 0))]);
    let last = files::MOST_SIGHTINGS as u64;
    for number in 1..=last {
        spaces.apply(Ticks(number), map(PARENT, 0x2000..0x3000, number));
        spaces.forget_before(Ticks(number + 1));
        for pc in [0x1000, 0x2000] {
            spaces.locate(PARENT, Address(pc), Ticks(number + 1));
        }
    }
    let names = [0, 1, last].map(|number| spaces.location(within(number, 0)).to_string());
    assert_eq!(names, ["[lib0.so]", "[unknown]", &format!("[lib{last}.so]")]);
}
