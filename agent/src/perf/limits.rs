//! What the kernel lets this process sample, and how much memory it may lock for rings.

use std::{fs, sync::LazyLock};

use anyhow::{Context, Result, ensure};
use caps::{
    CapSet,
    Capability::{CAP_IPC_LOCK, CAP_PERFMON, CAP_SYS_ADMIN},
};
use nix::sys::resource::{Resource, getrlimit};

use crate::sys::{Topology, page_size};

const USUAL_DATA_BYTES: usize = 512 << 10;
const USUAL_AUX_BYTES: usize = 4 << 20;
/// Room for the records of a hundred BPF programs that are loaded at once.
const KERNEL_CODE_BYTES: usize = 16 << 10;

/// Room for a few hundred `PERF_RECORD_AUX`, which is all that SPE puts in a live run's data ring.
pub const SPE_DATA_BYTES: usize = 8 << 10;
/// A live run's rings for tasks, and for mappings too. Each holds a few hundred short processes.
pub const TASKS_BYTES: usize = 64 << 10;
const MAPPINGS_BYTES: usize = 256 << 10;

pub const LOCKED_MEMORY_REMEDY: &str = "lower -m, or raise kernel.perf_event_mlock_kb or ulimit -l";

#[derive(Clone, Copy)]
pub struct Privileges {
    pub samples_kernel: bool,
    pub samples_cpus: bool,
    /// How many bytes may be locked for rings, or `None` if there is no limit.
    pub lockable: Option<usize>,
}

impl Privileges {
    pub fn of_process(online_cpus: usize) -> Result<Self> {
        let held = caps::read(None, CapSet::Effective)?;
        let is_monitor = held.contains(&CAP_PERFMON) || held.contains(&CAP_SYS_ADMIN);
        let paranoid = setting("perf_event_paranoid")?;
        // The kernel charges the user's allowance for each CPU first, and then the process's.
        let for_each_cpu = (setting("perf_event_mlock_kb")?.max(0) as usize) << 10;
        let whole_pages = |bytes| bytes / page_size() * page_size();
        let own = getrlimit(Resource::RLIMIT_MEMLOCK)?.0 as usize;
        let lockable = (whole_pages(for_each_cpu) * online_cpus).saturating_add(whole_pages(own));
        Ok(Self {
            samples_kernel: paranoid <= 1 || is_monitor,
            samples_cpus: paranoid <= 0 || is_monitor,
            lockable: (paranoid >= 0 && !held.contains(&CAP_IPC_LOCK)).then_some(lockable),
        })
    }
}

pub(super) fn setting(name: &str) -> Result<i64> {
    let path = format!("/proc/sys/kernel/{name}");
    let value = fs::read_to_string(&path).ok().and_then(|text| text.trim().parse().ok());
    value.with_context(|| format!("cannot read {path}; this needs a kernel with perf events"))
}

/// The largest rings that a live run may have on each CPU by default, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveRingLimits {
    pub aux: usize,
    pub mappings: usize,
}

impl LiveRingLimits {
    pub fn of_process() -> Self {
        static LIMITS: LazyLock<LiveRingLimits> = LazyLock::new(|| {
            let cpus = Topology::online().map_or(1, |online| online.iter().count());
            // If the limit cannot be read, mapping a ring will tell of it.
            let lockable = Privileges::of_process(cpus).ok().and_then(|it| it.lockable);
            LiveRingLimits::within(lockable.unwrap_or(usize::MAX) / cpus, page_size())
        });
        *LIMITS
    }

    /// Leaves room in `lockable` bytes for all three rings of a CPU, each with its control page.
    fn within(lockable: usize, page: usize) -> Self {
        let fixed = 3 * page + SPE_DATA_BYTES.max(page) + TASKS_BYTES.max(page);
        let third = lockable.saturating_sub(fixed) / 3;
        let at_most = |bytes: usize, least_pages| 1 << bytes.max(least_pages * page).ilog2();
        Self { aux: at_most(2 * third, 2), mappings: at_most(third.min(MAPPINGS_BYTES), 1) }
    }
}

/// The sizes of one CPU's rings, in bytes. Each is a power-of-two number of pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingSizes {
    pub data: usize,
    pub aux: usize,
    /// The size of the ring that reports BPF programs, if there is one.
    pub kernel_code: Option<usize>,
}

/// What the rings' sizes follow from.
#[derive(Clone, Copy)]
pub struct RingNeeds {
    /// `data` and `aux` are the sizes that the user asked for, in bytes.
    pub data: Option<usize>,
    pub aux: Option<usize>,
    pub watches_kernel_code: bool,
    pub online_cpus: usize,
    pub sampled_cpus: usize,
    pub page_size: usize,
}

impl RingNeeds {
    /// A size that was not asked for shrinks until all rings fit in `lockable` bytes.
    pub fn fit(self, lockable: Option<usize>) -> Result<RingSizes> {
        let page = self.page_size;
        let rounded = |bytes: usize, least_pages| bytes.next_power_of_two().max(least_pages * page);
        let mut sizes = RingSizes {
            data: rounded(self.data.unwrap_or(USUAL_DATA_BYTES), 1),
            aux: rounded(self.aux.unwrap_or(USUAL_AUX_BYTES), 2),
            kernel_code: self.watches_kernel_code.then(|| rounded(KERNEL_CODE_BYTES, 1)),
        };
        let lockable = lockable.unwrap_or(usize::MAX);
        while self.locked(sizes) > lockable {
            let data_can = self.data.is_none() && sizes.data > page;
            let aux_can = self.aux.is_none() && sizes.aux > 2 * page;
            ensure!(
                data_can || aux_can,
                "the buffers need {} KiB of locked memory, and {} KiB are allowed; \
                 {LOCKED_MEMORY_REMEDY}",
                self.locked(sizes) >> 10,
                lockable >> 10
            );
            if aux_can && (!data_can || sizes.aux > 2 * sizes.data) {
                sizes.aux /= 2;
            } else {
                sizes.data /= 2;
            }
        }
        Ok(sizes)
    }

    /// The bytes that all rings lock, including each data ring's control page.
    fn locked(self, RingSizes { data, aux, kernel_code }: RingSizes) -> usize {
        let data_rings = [data].into_iter().chain(kernel_code).map(|bytes| self.page_size + bytes);
        self.online_cpus * data_rings.sum::<usize>() + self.sampled_cpus * aux
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEEDS: RingNeeds = RingNeeds {
        data: None,
        aux: None,
        watches_kernel_code: false,
        online_cpus: 64,
        sampled_cpus: 64,
        page_size: 4096,
    };
    /// Linux's default.
    const LOCKABLE: Option<usize> = Some(64 * (516 << 10));

    fn kibibytes(needs: RingNeeds, lockable: Option<usize>) -> (usize, usize) {
        needs.fit(lockable).map(|sizes| (sizes.data >> 10, sizes.aux >> 10)).unwrap()
    }

    #[test]
    fn sizes_that_were_not_asked_for_shrink_to_fit() {
        assert_eq!(kibibytes(NEEDS, None), (512, 4096));
        assert_eq!(kibibytes(NEEDS, LOCKABLE), (128, 256));
        assert_eq!(kibibytes(RingNeeds { data: Some(200 << 10), ..NEEDS }, LOCKABLE), (256, 256));
        assert_eq!(kibibytes(RingNeeds { aux: Some(1), page_size: 65536, ..NEEDS }, None).1, 128);
    }

    #[test]
    fn a_live_runs_rings_fit_in_the_kernels_default_allowance_with_any_page_size() {
        for (page, sizes) in [(4, [256, 128]), (16, [256, 128]), (64, [128, 64])] {
            let allowed = 512 + page;
            let LiveRingLimits { aux, mappings } =
                LiveRingLimits::within(allowed << 10, page << 10);
            assert_eq!([aux >> 10, mappings >> 10], sizes);
            // The kernel charges whole pages, and one more for each data ring.
            let data_rings =
                [SPE_DATA_BYTES, TASKS_BYTES, mappings].map(|it| page + page.max(it >> 10));
            assert!(data_rings.iter().sum::<usize>() + sizes[0] <= allowed);
        }
        assert_eq!(LiveRingLimits::within(usize::MAX, 4096).mappings, MAPPINGS_BYTES);
    }

    #[test]
    fn a_size_that_cannot_fit_is_refused() {
        let error = RingNeeds { aux: Some(1 << 20), ..NEEDS }.fit(LOCKABLE).unwrap_err();
        assert!(error.to_string().contains("33024 KiB are allowed"), "{error}");
    }
}
