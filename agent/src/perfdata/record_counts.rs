//! How many records of each type a file has.

/// The types by their numbers: the kernel's from 1, and perf's own from 64.
const OF_KERNEL: &str = "MMAP LOST COMM EXIT THROTTLE UNTHROTTLE FORK READ SAMPLE MMAP2 AUX ITRACE_START \
    LOST_SAMPLES SWITCH SWITCH_CPU_WIDE NAMESPACES KSYMBOL BPF_EVENT CGROUP TEXT_POKE AUX_OUTPUT_HW_ID \
    CALLCHAIN_DEFERRED";
const OF_PERF: &str = "ATTR EVENT_TYPE TRACING_DATA BUILD_ID FINISHED_ROUND ID_INDEX AUXTRACE_INFO AUXTRACE \
    AUXTRACE_ERROR THREAD_MAP CPU_MAP STAT_CONFIG STAT STAT_ROUND EVENT_UPDATE TIME_CONV FEATURE COMPRESSED \
    FINISHED_INIT COMPRESSED2";
const KINDS: usize = 96;

/// Indexed by type. No record has type 0, so that stands for those beyond the last.
#[derive(Clone, Debug)]
pub struct RecordCounts(Box<[u64; KINDS]>);

impl Default for RecordCounts {
    fn default() -> Self {
        Self(Box::new([0; KINDS]))
    }
}

impl RecordCounts {
    #[inline]
    pub(super) fn count(&mut self, kind: u32) {
        self.0[Some(kind as usize).filter(|&kind| kind < KINDS).unwrap_or(0)] += 1;
    }

    /// The types that occur, and last all others together.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let kinds =
            OF_KERNEL.split_whitespace().zip(1..).chain(OF_PERF.split_whitespace().zip(64..));
        let known = kinds.map(|(name, kind)| (name, self.0[kind]));
        let others = self.0.iter().sum::<u64>() - known.clone().map(|it| it.1).sum::<u64>();
        known.chain([("other", others)]).filter(|&(_, count)| count > 0)
    }
}
