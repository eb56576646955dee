//! A BPF program as perf describes it, with the lines of its source.

use std::ops::Range;

use crate::{
    Feature, Recording, Sideband, Task, feature,
    wire::{pair, words},
};

const ID: u32 = 7;
const BTF_ID: u32 = 9;
const TAG: u64 = 0x0123_4567_89ab_cdef;

pub struct BpfProgram<'a> {
    pub name: &'a str,
    pub code: Range<u64>,
    pub file: &'a str,
    /// The address at which each starts, its number and its text.
    pub lines: &'a [(u64, u32, &'a str)],
}

impl Recording {
    /// There is room for one.
    pub fn describe_program(&mut self, program: &BpfProgram) {
        let symbol = format!("bpf_prog_{TAG:016x}_{}", program.name);
        self.synthesize(Task::NONE, &Sideband::BpfLoad(program.code.clone(), &symbol));

        let mut strings = format!("\0{}\0", program.file);
        let mut records = Vec::new();
        for (instruction, &(_, number, text)) in (0..).zip(program.lines) {
            records.extend([pair(instruction, 1), pair(strings.len() as u32, number << 10)]);
            strings.extend([text, "\0"]);
        }
        let header = words(&[pair(0x1_eb9f, 24), 0, pair(0, strings.len() as u32)]);
        let size = (header.len() + strings.len()) as u32;
        let btf = [words(&[pair(BTF_ID, size)]), header, strings.into()].concat();
        self.features.insert(Feature::BpfBtf, feature::list([btf].into_iter()));
        let info = program.info(&records);
        self.features.insert(Feature::BpfPrograms, feature::list([info].into_iter()));
    }
}

impl BpfProgram<'_> {
    /// A `bpf_prog_info` whose pointers are offsets in the arrays that follow it.
    fn info(&self, records: &[u64]) -> Vec<u8> {
        const PRESENT_ARRAYS: u64 = 0b1_1101_1000;
        let (Range { start, end }, count) = (self.code.clone(), self.lines.len() as u32);
        let starts: Vec<_> = self.lines.iter().map(|line| line.0).collect();
        let arrays = [&[start, end - start, TAG.swap_bytes()], records, &starts].concat();
        let mut info = [0; 24];
        info[..2].copy_from_slice(&[pair(6, ID), TAG.swap_bytes()]);
        info[13..].copy_from_slice(&[
            pair(1, 1), // One function's start and length, and where those are.
            0,
            8,
            pair(BTF_ID, 8),
            0,
            pair(0, count), // The lines, and where their records and starts are.
            24,
            24 + 16 * u64::from(count),
            pair(count, 16),
            pair(8, 1), // One tag, and where it is.
            16,
        ]);
        let sizes = pair(8 * info.len() as u32, 8 * arrays.len() as u32);
        words(&[&[sizes, PRESENT_ARRAYS], &info[..], &arrays].concat())
    }
}
