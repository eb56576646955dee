//! This host and its kernel, in the terms of a recording.

use std::{fs, io::BufRead};

use nix::sys::utsname::uname;
use object::{LittleEndian, read::elf::NoteIterator};

use super::{BuildId, Dso, Host};
use crate::{
    base::Address,
    symbol::{
        elf::sections,
        kallsyms::{self, Line},
    },
};

const ANCHOR: &str = "_stext";
const NOTE_ALIGNMENT: u64 = 4;

impl Host {
    pub fn running() -> Self {
        let Ok(own) = uname() else { return Self::default() };
        let [architecture, name, release] = [own.machine(), own.nodename(), own.release()]
            .map(|field| Some(field.to_string_lossy().into_owned()));
        Self { architecture, name, release }
    }
}

impl Dso {
    pub fn running_kernel() -> Self {
        let anchor = anchor_address().map(|address| (ANCHOR.to_owned(), address));
        Self::Kernel { build_id: BuildId::of_running_kernel(), anchor }
    }
}

/// It is among the first lines, and the kernel is slow to write all.
fn anchor_address() -> Option<Address> {
    let mut lines = kallsyms::of_host().ok()?.lines().map_while(Result::ok);
    lines.find_map(|text| {
        Line::parse(&text)
            .filter(|line| line.name == ANCHOR)
            .map(|line| line.address.unwrap_or(Address(0)))
    })
}

impl BuildId {
    pub fn of_running_kernel() -> Option<Self> {
        Self::of_notes("/sys/kernel/notes")
    }

    pub fn of_loaded_module(name: &str) -> Option<Self> {
        Self::of_notes(&format!("/sys/module/{name}/notes/.note.gnu.build-id"))
    }

    /// Of a file of bare ELF notes.
    fn of_notes(path: &str) -> Option<Self> {
        let notes = fs::read(path).ok()?;
        let notes = NoteIterator::new(LittleEndian, NOTE_ALIGNMENT, &notes).ok()?;
        Self::new(sections::build_id_among(notes)?)
    }
}
