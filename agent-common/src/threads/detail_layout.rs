//! What the probes keep of single calls, and how the agent tells them what to read.

use core::cell::Cell;

/// How many arguments are passed in registers on both architectures.
pub const ARGUMENTS: usize = 6;
pub const MAX_FETCHES: usize = 8;
pub const MAX_TESTS: usize = 8;
/// The words that all of a call's values may take, and those of a string and a thread's name.
pub const VALUE_WORDS: usize = 24;
pub const STRING_WORDS: usize = 8;
pub const COMM_WORDS: usize = 2;
/// The process, thread and cgroup of a call in an interrupt, which works for no task.
pub const NO_TASK: u64 = u64::MAX;
pub const INTERRUPT_COMM: [u8; 16] = *b"[interrupt]\0\0\0\0\0";

/// The most calls in a [`Shortlist`].
pub const MAX_SHORTLIST: usize = 128;
/// How many calls are drawn at random, for the agent to find the median among.
pub const DRAWN_CALLS: usize = 63;
/// The most calls above a threshold that are kept in a second, of all targets together.
pub const KEPT_IN_A_SECOND: u64 = 1000;

shared! {
    /// Where a call returns to.
    pub struct Caller {
        /// 0 if it cannot be known.
        pub address: u64,
        /// The process that `address` belongs to, or 0 for the kernel.
        pub process: u64,
    }

    /// A row has the layout of [`super::ThreadTotals`], and like those belongs to the CPU on which
    /// its calls began. The map's keys end after the values of `--by`.
    pub struct RowKey {
        pub caller: Caller,
        pub slot: u32,
        pub cpu: u32,
        /// A bit for each [`Fetch`] that has failed. Its value is then zero.
        pub unreadable: u64,
        pub values: [u64; VALUE_WORDS],
    }

    /// Tells the agent of a new row, while its process and its cgroup still exist.
    pub struct NewRow {
        /// In `CLOCK_MONOTONIC` nanoseconds.
        pub time: u64,
        pub key: RowKey,
    }

    /// What a [`Fetch`] starts from.
    pub struct FetchSource {
        value: u32,
    }

    /// How to read one value of a call. The fields apply in their order.
    pub struct Fetch {
        pub source: FetchSource,
        /// Non-zero if pointers may lead into the kernel.
        pub in_kernel: u32,
        /// How many loads follow. Each is from the value so far plus its offset, and all but the
        /// last are of a pointer.
        pub loads: u32,
        pub offsets: [u32; Fetch::MAX_LOADS],
        pub last_bytes: u32,
        /// Non-zero to read the string at the value plus `string_offset`.
        pub is_string: u32,
        pub string_offset: u32,
        /// A number is shifted to the left and back to the right, which cuts its bits out.
        pub left: u32,
        pub right: u32,
        pub is_signed: u32,
        /// Non-zero to keep only the highest bit of the number's magnitude.
        pub is_log2: u32,
        /// The index of the value's first word.
        pub place: u32,
    }

    /// One comparison of `--filter`.
    pub struct Test {
        /// A number in the first word, or a string.
        pub constant: [u64; STRING_WORDS],
        /// A number is masked, and then has `sign` flipped, so that it compares as unsigned.
        pub mask: u64,
        pub sign: u64,
        /// The index of the [`Fetch`], and the place and length of its value.
        pub fetch: u32,
        pub place: u32,
        pub words: u32,
        /// The results for which it holds: [`Test::LESS`] and so on.
        pub holds_for: u32,
        /// What follows if it fails, and if it holds: a later test, or a verdict.
        pub next: [u32; 2],
    }

    /// Return addresses, the innermost first, up to the first 0.
    pub struct CallStack {
        pub kernel: [u64; 32],
        pub user: [u64; 32],
    }

    /// A call that has ended. The ring has [`SlowDetail`] after it if it is slow, and then its lanes.
    pub struct KeptCall {
        /// In `CLOCK_MONOTONIC` nanoseconds.
        pub began: u64,
        /// 0 for a slow call. The calls with the highest are a random sample of all.
        pub lot: u64,
        /// The [`Shortlists::epoch`] in which it ended.
        pub epoch: u64,
        pub slot: u32,
        pub cpu: u32,
    }

    pub struct SlowDetail {
        /// The process and the thread, or [`NO_TASK`].
        pub ids: u64,
        pub cgroup: u64,
        pub comm: [u8; 16],
        pub arguments: [u64; ARGUMENTS],
        pub result: u64,
        pub has_result: u64,
        /// 0 in the kernel.
        pub returns_to: u64,
        pub key: RowKey,
        pub stack: CallStack,
        /// When it blocked longest, and where. `block_lasted` is 0 if that is not known.
        pub block_began: u64,
        pub block_lasted: u64,
        pub block_stack: CallStack,
    }
}

impl Caller {
    pub const UNKNOWN: Self = Self { address: 0, process: 0 };

    /// A caller in the kernel. The upper bits of `address` may hold a PAC signature.
    #[inline]
    pub fn kernel(address: u64) -> Self {
        if address == 0 {
            Self::UNKNOWN
        } else {
            Self { address: address | 0xffff << 48, process: 0 }
        }
    }

    #[inline]
    pub fn user(address: u64, process: u32) -> Self {
        if address == 0 { Self::UNKNOWN } else { Self { address, process: process.into() } }
    }

    pub fn is_user(self) -> bool {
        self.process != 0
    }
}

impl RowKey {
    /// The bytes of a key whose values take this many words.
    pub const fn size(words: usize) -> usize {
        core::mem::offset_of!(Self, values) + words * size_of::<u64>()
    }
}

impl FetchSource {
    pub const RESULT: Self = Self::argument(ARGUMENTS);
    pub const PROCESS: Self = Self { value: 7 };
    pub const THREAD: Self = Self { value: 8 };
    pub const CGROUP: Self = Self { value: 9 };
    pub const COMM: Self = Self { value: 10 };

    pub const fn argument(number: usize) -> Self {
        Self { value: number as u32 }
    }

    /// The index in [`CallDetail::registers`], if the source is there.
    #[inline]
    pub fn register(self) -> Option<usize> {
        (self.value <= Self::RESULT.value).then_some(self.value as usize)
    }
}

impl Test {
    pub const LESS: u32 = 1;
    pub const EQUAL: u32 = 2;
    pub const GREATER: u32 = 4;

    /// The verdicts. A test of a value that could not be read ends the filter as undecided.
    pub const ACCEPT: u32 = MAX_TESTS as u32;
    pub const REJECT: u32 = Self::ACCEPT + 1;
    pub const UNDECIDED: u32 = Self::ACCEPT + 2;

    /// What follows for a value with this first word. A string has more, which may differ.
    #[inline(always)]
    pub fn after(&self, first: u64, is_rest_equal: bool) -> u32 {
        let (value, constant) = (first & self.mask ^ self.sign, self.constant[0] ^ self.sign);
        let result = match (value == constant && is_rest_equal, value < constant) {
            (true, _) => Self::EQUAL,
            (_, true) => Self::LESS,
            (_, false) => Self::GREATER,
        };
        let [if_not, if_so] = self.next;
        if self.holds_for & result == 0 { if_not } else { if_so }
    }
}

/// What is known of a call in flight. Each frame has one, and so has each thread, for the call that
/// is about to get a frame.
#[repr(C)]
#[derive(Default)]
pub struct CallDetail {
    /// The arguments, and then the result.
    pub registers: [Cell<u64>; ARGUMENTS + 1],
    /// A bit for each [`Fetch`] that has failed, and whether the result is what is fetched now.
    pub unreadable: Cell<u64>,
    pub is_at_exit: Cell<u32>,
    pub next_test: Cell<u32>,
    /// From here on it is laid out as a [`NewRow`].
    pub time: Cell<u64>,
    pub key: KeyCells,
}

/// A [`RowKey`] that a probe fills in. The values that only the filter needs come after the key's.
#[repr(C)]
#[derive(Default)]
pub struct KeyCells {
    pub caller: Cell<Caller>,
    pub slot: Cell<u32>,
    pub cpu: Cell<u32>,
    pub unreadable: Cell<u64>,
    pub values: [Cell<u64>; VALUE_WORDS],
}

const _: () = assert!(size_of::<KeyCells>() == size_of::<RowKey>());

/// The highest values among some calls. It only spares the agent the calls that cannot be among them.
///
/// All CPUs update it without a lock. A lost update leaves the floor too low, which is harmless.
#[repr(C)]
pub struct Shortlist {
    /// The lowest of the values in use, and its index.
    pub floor: Cell<u64>,
    pub lowest: Cell<u64>,
    pub values: [Cell<u64>; MAX_SHORTLIST],
}

/// One target's shortlists. The agent resets the bank that is not in use, and then changes over.
#[repr(C)]
#[derive(Default)]
pub struct Shortlists {
    /// Counts the intervals. Its lowest bit chooses the bank.
    pub epoch: Cell<u64>,
    /// What the probes add to any call. It is left in the values, so that they compare with readings.
    pub own_cost: Cell<u64>,
    /// The slow calls for which the ring had no room, or that came too fast.
    pub dropped: Cell<u64>,
    /// Each has the dearest calls, and then those with the highest lots.
    pub banks: [[Shortlist; 2]; 2],
}

impl Default for Shortlist {
    fn default() -> Self {
        let values = core::array::from_fn(|_| Cell::new(0));
        Self { floor: Cell::new(0), lowest: Cell::new(0), values }
    }
}

/// Where a call's wall time goes while its code does not run. Each has a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Interrupted,
    Runnable,
    Blocked,
}

impl Wait {
    pub const ALL: [Self; 3] = [Self::Interrupted, Self::Runnable, Self::Blocked];
}

/// Why a thread that is inside a target is off its CPU, and where it has blocked longest.
#[repr(C)]
#[derive(Default)]
pub struct ThreadWaits {
    pub since: Cell<u64>,
    pub is_blocked: Cell<u64>,
    /// The longest block since the thread's latest call began, or an earlier one that is longer.
    pub longest_began: Cell<u64>,
    pub longest_lasted: Cell<u64>,
    /// When the last block began that has made way for a shorter one, in a later call.
    pub forgotten: Cell<u64>,
    /// Which of `stacks` is the longest block's. The other is that of the block under way.
    pub longest_stack: Cell<u64>,
    pub stacks: [Cell<CallStack>; 2],
}

impl Fetch {
    pub const MAX_LOADS: usize = 4;

    /// The number that a register or a loaded word stands for.
    #[inline(always)]
    pub fn number_of(&self, word: u64) -> u64 {
        let (top, right) = (word << (self.left % u64::BITS), self.right % u64::BITS);
        let is_negative = self.is_signed != 0 && top.cast_signed() < 0;
        let number = if is_negative { !(!top >> right) } else { top >> right };
        if self.is_log2 == 0 {
            return number;
        }
        let negated = |number: u64| if is_negative { number.wrapping_neg() } else { number };
        // Shifts, since BPF cannot count leading zeros.
        let mut ones = negated(number);
        for shift in [1, 2, 4, 8, 16, 32] {
            ones |= ones >> shift;
        }
        negated(ones ^ ones >> 1)
    }
}
