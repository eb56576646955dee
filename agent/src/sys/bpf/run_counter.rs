//! A program for a kprobe that only counts its own runs.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use libbpf_rs::libbpf_sys::{
    BPF_DW, BPF_FUNC_map_lookup_elem, BPF_JEQ, BPF_JMP, BPF_K, BPF_MEM, BPF_PROG_TYPE_KPROBE,
    BPF_STX,
};
use nix::errno::Errno;

use super::{
    Map, MapType,
    assembler::{self, ADD, LOAD, SET, call, first_key_of, insn},
};

pub struct RunCounter {
    pub program: OwnedFd,
    runs: Map,
}

impl RunCounter {
    pub fn load() -> Result<Self> {
        let runs = Map::create(MapType::PercpuArray, c"spe_runs", size_of::<u64>() as u32, 1)?;
        // The kernel never runs two programs of kprobes at once on a CPU.
        let count = [
            call(BPF_FUNC_map_lookup_elem),
            insn(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 3, 0),
            insn(LOAD, 1, 0, 0, 0),
            insn(ADD, 1, 0, 0, 1),
            insn(BPF_STX | BPF_MEM | BPF_DW, 0, 1, 0, 0),
            insn(SET, 0, 0, 0, 0),
        ];
        let parts = [&first_key_of(runs.as_fd())[..], &count];
        Ok(Self { program: assembler::load(BPF_PROG_TYPE_KPROBE, c"spe_runs", &parts)?, runs })
    }

    pub fn runs(&self) -> Result<u64, Errno> {
        let mut by_cpu = Vec::new();
        self.runs.read_words(&0u32, &mut by_cpu)?;
        Ok(by_cpu.iter().sum())
    }
}
