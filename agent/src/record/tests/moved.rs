//! Code that a real process moves to anonymous memory, as the recorder and a live run name it.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use super::*;
use crate::{
    base::{Address, Ticks},
    record::host::{BuildIds, MovedCode, describe},
    symbol::{
        self, Backing, Dso, DsoLoader, Inode, LiveSymbolizer, ProcessChange, RecordingHost,
        SearchPaths, Symbolizer,
    },
    sys::page_size,
};

fn name_at(address: u64, mapping: &Mmap2) -> String {
    if *mapping.name == *b"//anon" {
        return "[anon]".into();
    }
    let path = str::from_utf8(&mapping.name).unwrap().into();
    let dso = Dso::File { path, build_id: mapping.build_id.clone() };
    let functions =
        DsoLoader::open(&SearchPaths::default()).unwrap().load(&dso, &RecordingHost::default());
    let place = mapping.file_offset + (address - mapping.range.start);
    let function = functions.find(place).unwrap();
    assert_eq!(functions.offset(function, place), 0);
    format!("{} [{}]", functions.name(function), dso.name())
}

#[test]
fn moved_code_keeps_its_name_and_code_in_the_place_of_an_unloaded_library_gets_none() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("mover.c"), include_str!("mover.c")).unwrap();
    let build = "gcc mover.c -o mover && gcc -shared -fPIC mover.c -o libmover.so";
    assert!(
        Command::new("sh").args(["-c", build]).current_dir(&folder).status().unwrap().success()
    );

    let cases =
        [("program", "hot [mover]"), ("library", "hot [libmover.so]"), ("unloaded", "[anon]")];
    for (how, (what, name)) in
        ["copy", "remap"].into_iter().flat_map(|how| cases.map(|it| (how, it)))
    {
        let mut command = Command::new(folder.path().join("mover"));
        command.args([how, what]).current_dir(&folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut number = || u64::from_str_radix(&lines.next().unwrap().unwrap(), 16).unwrap();
        let (hot, process) = (number(), Process(child.id()));
        let survey = |moved: &mut MovedCode| {
            let (records, _) = describe(process, false, &mut BuildIds::new(), moved);
            let mut mappings = records.iter().filter_map(|record| Mmap2::parse(record.view()));
            mappings.find(|it| it.range.contains(&hot)).unwrap()
        };
        let live = |spaces: &mut LiveSymbolizer, time| {
            let location = spaces.locate(process, Address(hot), Ticks(time));
            spaces.location(location).to_string()
        };

        // These two begin before the move, and are told of it as the kernel would tell them.
        let (mut moved, mut spaces) = (MovedCode::default(), LiveSymbolizer::default());
        survey(&mut moved);
        live(&mut spaces, 0);
        child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        assert_eq!(number(), 42);
        let end = hot + page_size() as u64;
        let mut reported = code(task(process.0, process.0), hot..end, "//anon");
        moved.restore(&mut reported);
        let (range, backing) =
            (Address(hot)..Address(end), Backing::named(b"//anon", Inode::default()));
        let mapping = symbol::LiveMapping { range, file_offset: 0, backing };
        spaces.apply(Ticks(1), ProcessChange::Mapped(process, mapping));

        let names = [
            name_at(hot, &reported),
            name_at(hot, &survey(&mut MovedCode::default())),
            live(&mut spaces, 2),
            live(&mut LiveSymbolizer::default(), 2),
        ];
        assert_eq!(names, [name; 4], "{how} {what}");
        assert!(child.wait().unwrap().success());
    }
}
