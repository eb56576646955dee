//! Kprobes and uprobes, as perf events that BPF programs attach to.

mod uprobe_event;

use std::{
    ffi::CString,
    fs, io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::errno::Errno;
use perf_event_open_sys::bindings::{PERF_TYPE_TRACEPOINT, perf_event_attr};
pub use uprobe_event::{Heirs, UprobeEvent, UprobePlace};

use super::perf_event::{PerfEvent, attributes, attributes_of};
use crate::{
    base::{Process, Thread},
    event::EventCode,
    sys::{
        Facility, KernelError, Topology,
        tracefs::{Definition, KprobeProfile},
    },
    targets::{KernelFunction, kernel_series},
};

/// The `retprobe` term of both PMUs.
const RETURN_PROBE: u64 = 1;
/// The kernel's own `ENOTSUPP`, which has no name in user space.
const NOT_SUPPORTED: i32 = 524;

/// From this kernel version on, a kprobe's link counts its missed hits.
const MISSES_ON_LINKS: (u32, u32) = (6, 7);

/// A kprobe or uprobe event. A BPF link to it holds it open, so drop the link first.
pub struct ProbeEvent {
    event: PerfEvent,
    /// Declared after `event`, which must be dropped first.
    definition: Option<Arc<Definition>>,
    is_limited: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, derive_more::Display)]
enum ProbePmu {
    #[display("kprobe")]
    Kernel,
    #[display("uprobe")]
    User,
}

/// How the kernel is told which function is meant.
#[derive(Debug, PartialEq, Eq, derive_more::Display)]
enum ProbeAddress {
    #[display("{_0}")]
    Symbol(String),
    #[display("{_0:#x}")]
    Address(u64),
}

impl ProbeAddress {
    fn of(function: &KernelFunction) -> Self {
        // Some kernels' PMU fails to find MODULE:NAME, so that is the last resort.
        match (function.is_duplicate, &function.code, &function.module) {
            // Linux 6.1 strips the suffix of link-time optimisation from its symbols, and not from ours.
            (_, Some(code), _) if function.name.contains(".llvm.") => Self::Address(code.start.0),
            (true, Some(code), _) => Self::Address(code.start.0),
            (true, None, Some(module)) => Self::Symbol(format!("{module}:{}", function.name)),
            _ => Self::Symbol(function.name.clone()),
        }
    }
}

impl ProbeEvent {
    pub fn kprobe(function: &KernelFunction) -> Result<Self> {
        if are_misses_only_in_tracefs() {
            return Self::in_tracefs(function, false);
        }
        Self::on_kprobe_pmu(ProbeAddress::of(function), &function.name, false)
    }

    /// Opens a kprobe on a function of vmlinux whose name is unique.
    pub fn kprobe_named(name: &str) -> Result<Self> {
        Self::on_kprobe_pmu(ProbeAddress::Symbol(name.to_owned()), name, false)
    }

    pub fn kretprobe(function: &KernelFunction) -> Result<Self> {
        Self::in_tracefs(function, true)
    }

    /// Falls back on the kprobe PMU without a tracefs.
    fn in_tracefs(function: &KernelFunction, is_return: bool) -> Result<Self> {
        let failed = |error: io::Error| {
            explain(error.raw_os_error().unwrap_or_default(), ProbePmu::Kernel, &function.name)
        };
        let place = ProbeAddress::of(function).to_string();
        let definition = Definition::kprobe(&function.name, &place, is_return).map_err(failed)?;
        let event = definition.map_or(Ok(None), |it| Self::defined(&it.into(), &function.name))?;
        event.map_or_else(
            || Self::on_kprobe_pmu(ProbeAddress::of(function), &function.name, is_return),
            Ok,
        )
    }

    /// With a `thread`, only its address space gets the breakpoint, for all threads in it.
    pub fn uprobe(place: &UprobePlace, thread: Option<Thread>, is_return: bool) -> Result<Self> {
        const SEMAPHORE_SHIFT: u32 = 32;
        let what = format!("{}+{:#x}", place.path.display(), place.offset);
        let path =
            CString::new(place.path.as_os_str().as_bytes()).context("a path contains NUL")?;
        let mut attr = ProbePmu::User.attributes(is_return, Some(&path), place.offset)?;
        attr.config |= place.semaphore << SEMAPHORE_SHIFT;
        let event = open(&attr, thread, ProbePmu::User, &what)?;
        Ok(Self { event, definition: None, is_limited: false })
    }

    /// Whether this kretprobe has the default `maxactive`: about two calls per CPU, or ten if that
    /// is more. It misses the returns of any further calls in flight.
    pub fn is_limited(&self) -> bool {
        self.is_limited
    }

    /// Whether nothing can count the hits of this kprobe that never reach a program.
    pub fn hides_skips(&self) -> bool {
        self.definition.is_none() && are_misses_only_in_tracefs()
    }

    /// A second event on this kprobe, if its link cannot count skipped hits and tracefs can help.
    pub fn twin_for_skips(&self) -> Result<Option<Self>> {
        let definition = self.definition.as_ref().filter(|_| are_misses_only_in_tracefs());
        definition.map_or(Ok(None), |definition| Self::defined(definition, "a function"))
    }

    /// See [`Definition::profile`]. It is empty for a kprobe that is not in tracefs.
    pub fn profile(&self, age: Duration) -> KprobeProfile {
        self.definition.as_ref().map(|definition| definition.profile(age)).unwrap_or_default()
    }

    fn defined(definition: &Arc<Definition>, name: &str) -> Result<Option<Self>> {
        let Some(id) = definition.tracepoint_id() else { return Ok(None) };
        let attr = attributes_of(EventCode { kind: PERF_TYPE_TRACEPOINT, config: id });
        let event = open(&attr, None, ProbePmu::Kernel, name)?;
        Ok(Some(Self { event, definition: Some(Arc::clone(definition)), is_limited: false }))
    }

    fn on_kprobe_pmu(place: ProbeAddress, name: &str, is_return: bool) -> Result<Self> {
        let (symbol, offset) = match place {
            ProbeAddress::Symbol(symbol) => (Some(CString::new(symbol)?), 0),
            ProbeAddress::Address(address) => (None, address),
        };
        let attr = ProbePmu::Kernel.attributes(is_return, symbol.as_ref(), offset)?;
        let event = open(&attr, None, ProbePmu::Kernel, name)?;
        Ok(Self { event, definition: None, is_limited: is_return })
    }
}

fn are_misses_only_in_tracefs() -> bool {
    kernel_series() < Some(MISSES_ON_LINKS)
}

impl AsFd for ProbeEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl ProbePmu {
    fn pmu(self) -> Option<u32> {
        static TYPES: [OnceLock<u32>; 2] = [const { OnceLock::new() }; 2];
        let known = &TYPES[self as usize];
        known.get().copied().or_else(|| {
            let text = fs::read_to_string(format!("/sys/bus/event_source/devices/{self}/type"));
            let pmu = text.ok()?.trim().parse().ok()?;
            Some(*known.get_or_init(|| pmu))
        })
    }

    fn facility(self) -> Facility {
        match self {
            Self::Kernel => Facility::Kprobes,
            Self::User => Facility::Uprobes,
        }
    }

    /// The result points at `base`, which the kernel reads when the event is opened.
    fn attributes(
        self,
        is_return: bool,
        base: Option<&CString>,
        offset: u64,
    ) -> Result<perf_event_attr> {
        let pmu = self.pmu().ok_or_else(|| {
            let remedy = match self {
                Self::Kernel => "use one built with CONFIG_KPROBE_EVENTS",
                Self::User => "use one built with CONFIG_UPROBE_EVENTS",
            };
            KernelError::not_built_in(
                self.facility(),
                format!("this kernel has no {self} PMU"),
                remedy,
            )
        })?;
        let base = base.map_or(0, |base| base.as_ptr().expose_provenance() as u64);
        Ok(attributes(pmu, [if is_return { RETURN_PROBE } else { 0 }, base, offset, 0, 0]))
    }
}

fn open(
    attr: &perf_event_attr,
    thread: Option<Thread>,
    kind: ProbePmu,
    what: &str,
) -> Result<PerfEvent> {
    let opened = if let Some(thread) = thread {
        PerfEvent::open_in(*attr, Process(thread.0))
    } else {
        // The event needs some CPU, but its programs run on all.
        let online = Topology::online()?;
        let cpu = online.iter().next().context("sysfs lists no CPU as online")?;
        PerfEvent::open(*attr, Some(cpu), None)
    };
    // `Errno` loses numbers that it cannot name, so read the raw one before it is overwritten.
    let number = Errno::last_raw();
    opened.map_err(|_| explain(number, kind, what))
}

fn explain(number: i32, kind: ProbePmu, what: &str) -> anyhow::Error {
    const UNFIT: &str = "that instruction cannot be probed; count a caller or a callee";
    let advice = match (Errno::from_raw(number), kind) {
        _ if number == NOT_SUPPORTED => UNFIT,
        (Errno::EOPNOTSUPP | Errno::EILSEQ | Errno::ENOEXEC, _) => UNFIT,
        (Errno::EPERM | Errno::EACCES, ProbePmu::Kernel) => {
            "it needs CAP_PERFMON, or CAP_SYS_ADMIN; if you are root, seccomp or lockdown forbids it: \
             boot with lockdown=integrity, or count a function that fentry can take"
        }
        (Errno::EPERM | Errno::EACCES, ProbePmu::User) => {
            "it needs CAP_SYS_ADMIN, or CAP_PERFMON and CAP_DAC_OVERRIDE; if you are root, a security module or seccomp forbids it"
        }
        (Errno::EMFILE, _) => "raise the hard limit on open files (ulimit -Hn)",
        (Errno::ENOMEM, _) => "memory is short; name fewer targets",
        (Errno::ESRCH, _) => "the process has ended; name one that runs",
        (Errno::EINVAL | Errno::ERANGE, ProbePmu::Kernel) => {
            "the function is marked notrace, or blacklisted; count a caller or a callee"
        }
        (Errno::ENOENT | Errno::EADDRNOTAVAIL, ProbePmu::Kernel) => {
            "a module has come or gone since the name was looked up; start again"
        }
        (Errno::EBUSY, ProbePmu::Kernel) => "a live patch or a tracer holds it; count a caller",
        (_, ProbePmu::Kernel) => "see dmesg, and error_log in tracefs",
        (Errno::ENOENT, ProbePmu::User) => "the file has gone; name its process with -p",
        (Errno::EINVAL, ProbePmu::User) => {
            "no instruction that can be probed starts there; check the file and the address"
        }
        (Errno::EIO, ProbePmu::User) => "its file system cannot take uprobes; copy it to another",
        (_, ProbePmu::User) => "see dmesg",
    };
    let what = format!("cannot set a {kind} on {what}");
    KernelError::new(kind.facility(), what, Errno::from_raw(number), advice).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Address;

    #[test]
    fn only_duplicates_and_llvms_copies_need_more_than_a_name() {
        let code = Address(0xffff_0000_0000_1000)..Address(0xffff_0000_0000_1040);
        for (name, is_duplicate, code, expected) in [
            ("show", false, Some(code.clone()), "show"),
            ("show.llvm.42", false, Some(code.clone()), "0xffff000000001000"),
            ("show", true, Some(code), "0xffff000000001000"),
            ("show", true, None, "veth:show"),
        ] {
            let function = KernelFunction {
                name: name.into(),
                aliases: Vec::new(),
                module: Some("veth".into()),
                code,
                cold: Vec::new(),
                is_duplicate,
                inlined: false,
                btf: None,
            };
            assert_eq!(ProbeAddress::of(&function).to_string(), expected);
        }
    }

    #[test]
    fn refusals_name_their_cause() {
        for (number, kind, cause) in [
            (Errno::EINVAL as i32, ProbePmu::Kernel, "notrace"),
            (Errno::EPERM as i32, ProbePmu::Kernel, "lockdown"),
            (NOT_SUPPORTED, ProbePmu::User, "instruction cannot be probed"),
        ] {
            assert!(explain(number, kind, "f").to_string().contains(cause), "{cause}");
        }
    }
}
