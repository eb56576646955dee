//! The events that the kernel defines for every machine, under perf's names.

pub const HARDWARE: u32 = 0;
pub const SOFTWARE: u32 = 1;
pub const TRACEPOINT: u32 = 2;
pub const CACHE: u32 = 3;
pub const RAW: u32 = 4;

/// The `type` and `config` of a generic event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventCode {
    pub kind: u32,
    pub config: u64,
}

impl EventCode {
    pub const CYCLES: Self = Self::hardware(0);
    pub const INSTRUCTIONS: Self = Self::hardware(1);
    pub const CACHE_REFERENCES: Self = Self::hardware(2);
    pub const CACHE_MISSES: Self = Self::hardware(3);
    pub const BRANCHES: Self = Self::hardware(4);
    pub const BRANCH_MISSES: Self = Self::hardware(5);
    pub const FRONTEND_STALLS: Self = Self::hardware(7);
    pub const BACKEND_STALLS: Self = Self::hardware(8);
    pub const CPU_CLOCK: Self = Self { kind: SOFTWARE, config: 0 };
    pub const TASK_CLOCK: Self = Self { kind: SOFTWARE, config: 1 };
    pub const DUMMY: Self = Self { kind: SOFTWARE, config: 9 };

    const MISS: u64 = 1 << 16;

    const fn hardware(config: u64) -> Self {
        Self { kind: HARDWARE, config }
    }

    pub fn is_clock(self) -> bool {
        self == Self::CPU_CLOCK || self == Self::TASK_CLOCK
    }

    /// For a cache's misses, the event that counts its accesses, and the cache's name.
    pub fn accesses(self) -> Option<(Self, &'static str)> {
        (self.kind == CACHE && self.config & Self::MISS != 0).then(|| {
            let accesses = Self { config: self.config & !Self::MISS, ..self };
            (accesses, CACHES[(self.config & 0xff) as usize].0[0])
        })
    }
}

/// Spellings of one thing, the usual one first. A table's index is the kernel's number.
type NameVariants = &'static [&'static str];

const HARDWARE_EVENTS: [NameVariants; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

const SOFTWARE_EVENTS: [NameVariants; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

/// Each cache, with the indexes in [`OPERATIONS`] of the operations that it has.
const CACHES: [(NameVariants, &[usize]); 7] = [
    (&["L1-dcache", "l1-d", "l1d", "L1-data"], &[0, 1, 2]),
    (&["L1-icache", "l1-i", "l1i", "L1-instruction"], &[0, 2]),
    (&["LLC", "L2"], &[0, 1, 2]),
    (&["dTLB", "d-tlb", "Data-TLB"], &[0, 1, 2]),
    (&["iTLB", "i-tlb", "Instruction-TLB"], &[0]),
    (&["branch", "branches", "bpu", "btb", "bpc"], &[0]),
    (&["node"], &[0, 1, 2]),
];

const OPERATIONS: [NameVariants; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];

const RESULTS: [NameVariants; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

/// The hardware and software events, each with its spellings.
pub fn named() -> impl Iterator<Item = (EventCode, NameVariants)> {
    let table = |kind, table: &'static [NameVariants]| {
        (0..).zip(table).map(move |(config, &names)| (EventCode { kind, config }, names))
    };
    table(HARDWARE, &HARDWARE_EVENTS).chain(table(SOFTWARE, &SOFTWARE_EVENTS))
}

/// Every cache event, under its usual name.
pub fn caches() -> impl Iterator<Item = (EventCode, String)> {
    CACHES.iter().enumerate().flat_map(|(cache, (names, operations))| {
        operations.iter().flat_map(move |&operation| {
            let (singular, plural) = (OPERATIONS[operation][0], OPERATIONS[operation][1]);
            [
                (cache_code(cache, operation, 0), format!("{}-{plural}", names[0])),
                (cache_code(cache, operation, 1), format!("{}-{singular}-misses", names[0])),
            ]
        })
    })
}

/// The usual name of a generic event.
pub fn name_of(wanted: EventCode) -> Option<String> {
    let named = named().map(|(code, names)| (code, names[0].to_owned()));
    named.chain(caches()).find(|&(code, _)| code == wanted).map(|(_, name)| name)
}

/// The spellings of each part of a cache event's name.
pub fn cache_parts() -> impl Iterator<Item = NameVariants> {
    CACHES.iter().map(|(names, _)| *names).chain(OPERATIONS).chain(RESULTS)
}

pub fn lookup(name: &str) -> Option<EventCode> {
    named()
        .find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)))
        .map(|(code, _)| code)
        .or_else(|| lookup_cache(name))
}

/// Reads `CACHE[-OPERATION][-RESULT]`, whose last two parts may also be swapped.
fn lookup_cache(name: &str) -> Option<EventCode> {
    let name = format!("{name}-");
    let mut rest = name.as_str();
    let cache = take_part(&mut rest, CACHES.iter().map(|(names, _)| *names))?;
    let operation = take_part(&mut rest, OPERATIONS);
    let result = take_part(&mut rest, RESULTS).unwrap_or(0);
    let operation = operation.or_else(|| take_part(&mut rest, OPERATIONS)).unwrap_or(0);
    (rest.is_empty() && CACHES[cache].1.contains(&operation))
        .then(|| cache_code(cache, operation, result))
}

/// Strips a spelling and its hyphen from `text`, and returns the spelling's row in `table`.
fn take_part(text: &mut &str, table: impl IntoIterator<Item = NameVariants>) -> Option<usize> {
    let (row, rest) = table.into_iter().enumerate().find_map(|(row, names)| {
        names.iter().find_map(|name| {
            let (start, rest) = text.split_at_checked(name.len())?;
            Some((row, rest.strip_prefix('-').filter(|_| start.eq_ignore_ascii_case(name))?))
        })
    })?;
    *text = rest;
    Some(row)
}

fn cache_code(cache: usize, operation: usize, result: usize) -> EventCode {
    EventCode { kind: CACHE, config: (cache | operation << 8 | result << 16) as u64 }
}
