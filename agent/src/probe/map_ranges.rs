//! Where the kernel keeps the BPF maps of the host.
//!
//! No system call tells that. A descriptor of the map leads to it, through the agent's own table of
//! files, and the kernel's BTF tells the way from there. No program refers to the map meanwhile.

use std::{
    cell::LazyCell,
    ops::Range,
    os::fd::{AsFd, AsRawFd},
};

use anyhow::{Context, Result};
use nix::errno::Errno;
use rangemap::RangeSet;

use super::peek::{KernelMemory, KernelObject};
use crate::{
    base::Address,
    sys::bpf::{KernelType, Map, MapType, Peek, possible_cpus},
};

const NOT_ALLOWED: &str = "cannot open the BPF maps; this needs CAP_SYS_ADMIN";
const UNKNOWN_LAYOUT: &str = "this kernel keeps its BPF maps in a way that spe-agent does not know";

const POINTER_SIZE: u64 = 8;
/// Each value of a per-CPU array is allocated alone, and then lies once in each CPU's area.
const MOST_PER_CPU_ENTRIES: u32 = 1 << 14;
const MOST_PER_CPU_RANGES: usize = 1 << 12;

/// One piece of a map's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BpfMapRange {
    /// The kernel keeps 15 characters. A map without a name has its id here.
    pub name: String,
    pub id: u32,
    pub range: Range<Address>,
}

impl BpfMapRange {
    /// `ranges` are as [`map_ranges`] gives them.
    pub fn find(ranges: &[Self], address: Address) -> Option<&Self> {
        let after = ranges.partition_point(|piece| piece.range.start <= address);
        ranges[..after].last().filter(|piece| piece.range.contains(&address))
    }
}

/// The memory of all BPF maps, in order of address. Leaves out elements that a map allocates one by
/// one, and maps that vanish during the search. An error says why no address can be known.
pub fn map_ranges() -> Result<Vec<BpfMapRange>> {
    let kernel = KernelMemory::open()?;
    let finder = MapRangeFinder::new(&kernel).context(UNKNOWN_LAYOUT)?;
    let cpu_offsets = LazyCell::new(|| finder.cpu_offsets().unwrap_or_default());
    let mut ranges = Vec::new();
    for id in Map::ids().context(NOT_ALLOWED)? {
        let handle = match Map::from_id(id) {
            Err(Errno::ENOENT) => continue,
            opened => opened.context(NOT_ALLOWED)?,
        };
        let map = finder.behind(&handle).context(UNKNOWN_LAYOUT)?;
        let mut pieces = RangeSet::new();
        pieces.extend(extent(map, map.size()));
        pieces.extend(finder.contents(map, &handle).into_iter().flatten());
        if handle.kind() == MapType::PercpuArray {
            pieces.extend(finder.per_cpu_values(map, &handle, &cpu_offsets).into_iter().flatten());
        }
        let name = handle.name();
        let name = if name.is_empty() { id.to_string() } else { name };
        ranges.extend(pieces.into_iter().map(|Range { start, end }| BpfMapRange {
            name: name.clone(),
            id,
            range: Address(start)..Address(end),
        }));
    }
    ranges.sort_by_key(|piece| piece.range.start);
    Ok(ranges)
}

struct MapRangeFinder<'a> {
    task: KernelObject<'a>,
    map: KernelType<'a>,
    array: Option<KernelType<'a>>,
    table: Option<KernelType<'a>>,
    ring: Option<KernelType<'a>>,
}

impl<'a> MapRangeFinder<'a> {
    fn new(kernel: &'a KernelMemory) -> Option<Self> {
        let [array, table, ring] =
            ["bpf_array", "bpf_htab", "bpf_ringbuf_map"].map(|name| kernel.types.structure(name));
        let (task, map) = (kernel.own_task()?, kernel.types.structure("bpf_map")?);
        Some(Self { task, map, array, table, ring })
    }

    fn behind(&self, handle: &Map) -> Option<KernelObject<'a>> {
        let id = handle.id();
        let attempt = || {
            let table = self.task.member("files")?.follow()?.member("fdt")?.follow()?;
            let slot = handle.as_fd().as_raw_fd() as u64 * POINTER_SIZE;
            let file = table.member("fd")?.follow()?.plus(slot).follow()?;
            let map = file.member("private_data")?.follow()?.cast(self.map);
            (map.member("id")?.number()? == u64::from(id)).then_some(map)
        };
        // Another thread may just have made the table of files grow, and so move.
        attempt().or_else(attempt)
    }

    /// The memory allocated with the map. Each map type's structure starts with `struct bpf_map`.
    fn contents(&self, map: KernelObject<'a>, handle: &Map) -> Option<Vec<Range<u64>>> {
        let entries = u64::from(handle.max_entries());
        let pieces = match handle.kind() {
            MapType::Array => {
                let array = map.cast(self.array?);
                let values = array.member("elem_size")?.number()? * entries;
                vec![extent(map, array.size()), extent(array.member("value")?, Some(values))]
            }
            MapType::PercpuArray
            | MapType::ProgArray
            | MapType::PerfEventArray
            | MapType::CgroupArray
            | MapType::ArrayOfMaps => {
                let array = map.cast(self.array?);
                let pointers = extent(array.member("ptrs")?, Some(entries * POINTER_SIZE));
                vec![extent(map, array.size()), pointers]
            }
            kind @ (MapType::Hash
            | MapType::LruHash
            | MapType::PercpuHash
            | MapType::LruPercpuHash
            | MapType::HashOfMaps) => {
                let table = map.cast(self.table?);
                let buckets = table.member("buckets")?.follow()?;
                let bucket_bytes = buckets.size()? * table.member("n_buckets")?.number()?;
                // Each CPU has a spare element, which an update swaps with the old one.
                let spares = if kind == MapType::Hash { possible_cpus().ok()? } else { 0 };
                let element_bytes =
                    table.member("elem_size")?.number()? * (entries + spares as u64);
                let elements = table.member("elems")?.follow();
                vec![
                    extent(map, table.size()),
                    extent(buckets, Some(bucket_bytes)),
                    elements.and_then(|elements| extent(elements, Some(element_bytes))),
                ]
            }
            MapType::RingBuf | MapType::UserRingBuf => {
                let ring = map.cast(self.ring?).member("rb")?.follow()?;
                // The data is mapped twice in a row, so that no record wraps.
                vec![extent(ring, ring.size()), extent(ring.member("data")?, Some(2 * entries))]
            }
            _ => return None,
        };
        Some(pieces.into_iter().flatten().collect())
    }

    fn per_cpu_values(
        &self,
        map: KernelObject<'a>,
        handle: &Map,
        cpu_offsets: &[u64],
    ) -> Option<Vec<Range<u64>>> {
        let entries = Some(handle.max_entries()).filter(|&it| it <= MOST_PER_CPU_ENTRIES)?;
        let array = map.cast(self.array?);
        let (pointers, size) = (array.member("pptrs")?, array.member("elem_size")?.number()?);
        let mut runs = RangeSet::new();
        for index in 0..u64::from(entries) {
            let start = pointers.plus(index * POINTER_SIZE).word()?;
            runs.extend(range(start, size));
        }
        let on = |offset: u64| {
            runs.iter()
                .filter_map(move |run| range(run.start.wrapping_add(offset), run.end - run.start))
        };
        (runs.len() * cpu_offsets.len() <= MOST_PER_CPU_RANGES)
            .then(|| cpu_offsets.iter().copied().flat_map(on).collect())
    }

    /// What each CPU adds to a per-CPU pointer. A map of the agent's own shows that.
    fn cpu_offsets(&self) -> Option<Vec<u64>> {
        let own = Map::create(MapType::PercpuArray, c"spe_peek", 8, 1).ok()?;
        let pointer = self.behind(&own)?.cast(self.array?).member("pptrs")?.word()?;
        let values = Peek::at_values_of(own.as_fd()).ok()?;
        let on_cpus = (0..possible_cpus().ok()?).filter_map(|cpu| values.word(cpu as u64));
        let is_real = |value: &u64| ![0, pointer].contains(value);
        Some(on_cpus.filter(is_real).map(|value| value.wrapping_sub(pointer)).collect())
    }
}

fn extent(object: KernelObject<'_>, size: Option<u64>) -> Option<Range<u64>> {
    range(object.address, size?)
}

fn range(start: u64, size: u64) -> Option<Range<u64>> {
    (start != 0 && size != 0).then_some(start..start.checked_add(size)?)
}
