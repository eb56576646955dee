//! How large the pointer chase must be to outgrow the caches, and how large it may be.

use std::{fs, path::Path};

/// sysfs leaves out a system-level cache that the firmware does not describe, as on Ampere Altra.
const HIDDEN_CACHE_BYTES: u64 = 32 << 20;
/// The chase's preferred size, in multiples of the last-level cache. Whatever its replacement
/// policy, the cache then serves at most one in this many loads of a random cycle.
const WANTED_CACHES: u64 = 8;
const LEAST_CACHES: u64 = 4;
const MOST_BYTES: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkloadMemory {
    pub cache_bytes: Option<u64>,
    /// Memory that can be allocated without reclaim, by the host or by a cgroup of this process.
    pub free_bytes: u64,
}

impl WorkloadMemory {
    pub fn of_host() -> Self {
        Self::read(Path::new("/"))
    }

    pub(super) fn read(root: &Path) -> Self {
        let entries = |path: &Path| fs::read_dir(path).into_iter().flatten().flatten();
        let caches = entries(&root.join("sys/devices/system/cpu"))
            .flat_map(|cpu| entries(&cpu.path().join("cache")))
            .filter_map(|cache| size(&fs::read_to_string(cache.path().join("size")).ok()?));
        let available = line_after(&root.join("proc/meminfo"), "MemAvailable:");
        let available = available.as_deref().and_then(size).unwrap_or(0);

        let cgroup = line_after(&root.join("proc/self/cgroup"), "0::/").unwrap_or_default();
        let rooms = Path::new(&cgroup).ancestors().filter_map(|cgroup| {
            let directory = root.join("sys/fs/cgroup").join(cgroup);
            let read = |name| size(&fs::read_to_string(directory.join(name)).ok()?);
            let limit = ["memory.max", "memory.high"].into_iter().filter_map(read).min()?;
            Some(limit.saturating_sub(read("memory.current")?))
        });
        Self { cache_bytes: caches.max(), free_bytes: rooms.fold(available, u64::min) }
    }

    pub fn chase_bytes(self) -> u64 {
        (WANTED_CACHES * self.last_cache()).min(self.free_bytes / 2).min(MOST_BYTES)
    }

    pub fn outgrows_caches(self) -> bool {
        self.chase_bytes() >= LEAST_CACHES * self.last_cache()
    }

    fn last_cache(self) -> u64 {
        self.cache_bytes.unwrap_or(0).max(HIDDEN_CACHE_BYTES)
    }
}

fn line_after(file: &Path, start: &str) -> Option<String> {
    fs::read_to_string(file)
        .ok()?
        .lines()
        .find_map(|line| Some(line.strip_prefix(start)?.to_owned()))
}

fn size(text: &str) -> Option<u64> {
    parse_size::Config::new().with_binary().parse_size(text.trim()).ok()
}
