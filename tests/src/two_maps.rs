//! A BPF program that hits in one map and misses in another, as far as the stand-in for SPE says.

use std::{ops::Range, os::fd::AsFd};

use anyhow::{Context, Result, ensure};
use libbpf_rs::{
    Map, MapCore, MapFlags, Object, ObjectBuilder,
    query::{ProgInfoIter, ProgInfoQueryOptions},
};

use crate::{program::Program, standin};

#[cfg(target_arch = "aarch64")]
const OBJECT: &[u8] = include_bytes!("../bpf/objects/aarch64/two_maps.o");
#[cfg(target_arch = "x86_64")]
const OBJECT: &[u8] = include_bytes!("../bpf/objects/x86_64/two_maps.o");
const SOURCE: &str = include_str!("../bpf/src/bin/two_maps.rs");

pub struct TwoMaps(Object);

/// Where the values of one key are in the kernel. That of `per_cpu` is the calling CPU's.
pub struct Addresses {
    pub hot: u64,
    pub flows: u64,
    pub per_cpu: u64,
    /// A global variable, which is in the map `.bss`.
    pub variable: u64,
}

impl TwoMaps {
    /// With `flows` full.
    pub fn load() -> Result<Self> {
        let loaded = Self(ObjectBuilder::default().open_memory(OBJECT)?.load()?);
        let (flows, count) = (loaded.map("flows")?, loaded.flow_count()?);
        let keys: Vec<_> = (0..count).flat_map(u32::to_ne_bytes).collect();
        let values = vec![0; (count * flows.value_size()) as usize];
        flows.update_batch(&keys, &values, count, MapFlags::ANY, MapFlags::ANY)?;
        Ok(loaded)
    }

    /// The line of `two_maps.rs` that reads `map`.
    pub fn line_of(map: &str) -> u32 {
        let reading = format!("= sum_of!({map}[");
        SOURCE.lines().position(|line| line.contains(&reading)).expect("it is read") as u32 + 1
    }

    pub fn program(&self) -> Result<Program> {
        self.named("two_maps")
    }

    pub fn pin(&self, path: &str) -> Result<()> {
        let program = self.0.progs_mut().find(|program| program.name() == "two_maps");
        Ok(program.context("no such program")?.pin(path)?)
    }

    pub fn flow_count(&self) -> Result<u32> {
        Ok(self.map("flows")?.max_entries())
    }

    pub fn addresses(&self, key: u32) -> Result<Addresses> {
        let exchange = self.map(".bss")?;
        let mut question = vec![0; exchange.value_size() as usize];
        question[..8].copy_from_slice(&u64::from(key).to_ne_bytes());
        exchange.update(&[0; 4], &question, MapFlags::ANY)?;
        self.named("addresses")?.run(1)?;
        let answers = exchange.lookup(&[0; 4], MapFlags::ANY)?.context("no answers")?;
        let [hot, flows, per_cpu, variable] =
            [1, 2, 3, 4].map(|index| u64::from_ne_bytes(answers.as_chunks().0[index]));
        Ok(Addresses { hot, flows, per_cpu, variable })
    }

    /// Plants L1 loads from `hot` on its line, DRAM loads from `flows` on its line, and L1 loads from
    /// the stack elsewhere.
    pub fn plant(&self) -> Result<()> {
        let step = self.flow_count()? / 8 + 1;
        let values = (0..8).map(|turn| self.addresses(turn * step)).collect::<Result<Vec<_>>>()?;
        let (hot, flows): (Vec<_>, Vec<_>) = values.iter().map(|it| (it.hot, it.flows)).unzip();
        standin::plant("1", &[])?;
        for (map, pattern, data) in [("hot", "1", hot), ("flows", "d", flows)] {
            for code in self.code_of(Self::line_of(map))? {
                standin::plant_between(&code, pattern, &data)?;
            }
        }
        Ok(())
    }

    /// Where the JIT put `line`. The program is one function.
    fn code_of(&self, line: u32) -> Result<Vec<Range<u64>>> {
        let id = self.program()?.id()?;
        let options = (ProgInfoQueryOptions::default().include_line_info(true))
            .include_jited_line_info(true)
            .include_jited_func_lens(true);
        let info = ProgInfoIter::with_query_opts(options).find(|info| info.id == id);
        let info = info.context("the program is gone")?;
        let mut edges: Vec<_> = info.jited_line_info.iter().map(|&start| start as u64).collect();
        edges.push(edges.first().context("no lines")? + u64::from(info.jited_func_lens[0]));
        // The program returns in its own file.
        let file = info.line_info[info.line_info.len() - 1].file_name_off;
        let mut code: Vec<Range<u64>> = Vec::new();
        for (row, edges) in info.line_info.iter().zip(edges.windows(2)) {
            match code.last_mut() {
                _ if (row.file_name_off, row.line_num) != (file, line) => {}
                Some(last) if last.end == edges[0] => last.end = edges[1],
                _ => code.push(edges[0]..edges[1]),
            }
        }
        ensure!(!code.is_empty(), "line {line} has no code; run `cargo xtask bpf`");
        Ok(code)
    }

    fn named(&self, name: &str) -> Result<Program> {
        let program = self.0.progs().find(|program| program.name() == name);
        Program::from_id(libbpf_rs::Program::id_from_fd(
            program.context("no such program")?.as_fd(),
        )?)
    }

    fn map(&self, ending: &str) -> Result<Map<'_>> {
        let map = self.0.maps().find(|map| map.name().to_string_lossy().ends_with(ending));
        map.with_context(|| format!("no map {ending}"))
    }
}
