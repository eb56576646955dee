//! An open perf event.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd},
    ptr, slice,
};

use agent_common::Reading;
use nix::{errno::Errno, libc};
use perf_event_open_sys::{self as sys, bindings, bindings::perf_event_attr};

use crate::{
    base::{Cpu, Process, Thread},
    event::{Config, EventCode},
    sys::{Facility, KernelError},
};

pub struct PerfEvent(File);

pub fn attributes(kind: u32, config: Config) -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: kind,
        size: size_of::<perf_event_attr>() as u32,
        config: config[0],
        config3: config[3],
        config4: config[4],
        read_format: u64::from(
            bindings::PERF_FORMAT_TOTAL_TIME_ENABLED | bindings::PERF_FORMAT_TOTAL_TIME_RUNNING,
        ),
        ..Default::default()
    };
    attr.__bindgen_anon_3.config1 = config[1];
    attr.__bindgen_anon_4.config2 = config[2];
    attr
}

pub fn attributes_of(EventCode { kind, config }: EventCode) -> perf_event_attr {
    attributes(kind, [config, 0, 0, 0, 0])
}

pub fn bytes_of(attr: &perf_event_attr) -> &[u8] {
    // SAFETY: the struct has no padding, and `attributes` has zeroed all of its unions.
    unsafe { slice::from_raw_parts(ptr::from_ref(attr).cast(), size_of_val(attr)) }
}

impl PerfEvent {
    /// Opens an event for all that runs on `cpu`, or with no CPU, for this thread.
    pub fn open(
        attr: perf_event_attr,
        cpu: Option<Cpu>,
        leader: Option<&Self>,
    ) -> Result<Self, Errno> {
        let (pid, cpu) = cpu.map_or((0, -1), |cpu| (-1, cpu.0.cast_signed()));
        Self::open_raw(attr, (pid, 0), cpu, leader)
    }

    /// Opens an event that follows a process to any CPU.
    pub fn open_in(attr: perf_event_attr, process: Process) -> Result<Self, Errno> {
        Self::open_raw(attr, (process.0.cast_signed(), 0), -1, None)
    }

    /// Opens an event for what a thread runs on `cpu`. Thread 0 is this one.
    pub fn open_for(attr: perf_event_attr, thread: Thread, cpu: Cpu) -> Result<Self, Errno> {
        Self::open_raw(attr, (thread.0.cast_signed(), 0), cpu.0.cast_signed(), None)
    }

    /// Opens an event for what a cgroup and those below it run on `cpu`.
    pub fn open_in_cgroup(attr: perf_event_attr, cgroup: &File, cpu: Cpu) -> Result<Self, Errno> {
        let flags = bindings::PERF_FLAG_PID_CGROUP;
        Self::open_raw(attr, (cgroup.as_raw_fd(), flags), cpu.0.cast_signed(), None)
    }

    fn open_raw(
        mut attr: perf_event_attr,
        (pid, flags): (i32, u32),
        cpu: i32,
        leader: Option<&Self>,
    ) -> Result<Self, Errno> {
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        let flags = (flags | bindings::PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: `attr` is valid for the size that it states.
        let fd =
            Errno::result(unsafe { sys::perf_event_open(&raw mut attr, pid, cpu, leader, flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    pub fn enable(&self) -> Result<(), Errno> {
        // SAFETY: the descriptor is open, and the argument is no pointer.
        Errno::result(unsafe { sys::ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn disable(&self) -> Result<(), Errno> {
        // SAFETY: the descriptor is open, and the argument is no pointer.
        Errno::result(unsafe { sys::ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The id in its samples, and in those of the copies that tasks inherit.
    pub fn id(&self) -> Result<u64, Errno> {
        let mut id = 0;
        // SAFETY: the descriptor is open, and the kernel writes one word.
        Errno::result(unsafe { sys::ioctls::ID(self.0.as_raw_fd(), &raw mut id) }).map(|_| id)
    }

    pub fn set_period(&self, period: u64) -> Result<(), Errno> {
        // SAFETY: the descriptor is open, and the kernel reads one word.
        let result =
            unsafe { libc::ioctl(self.0.as_raw_fd(), bindings::PERIOD.into(), &raw const period) };
        Errno::result(result).map(drop)
    }

    /// After a truncation an SPE event can look active though it is not, so enabling is not enough.
    pub fn restart(&self) -> Result<(), Errno> {
        self.disable()?;
        self.enable()
    }

    /// Makes this event write to the rings of `owner`, which is on the same CPU.
    pub fn redirect_to(&self, owner: &Self) -> Result<(), Errno> {
        let (own, owner) = (self.0.as_raw_fd(), owner.0.as_raw_fd());
        // SAFETY: both descriptors are open.
        Errno::result(unsafe { sys::ioctls::SET_OUTPUT(own, owner) }).map(drop)
    }

    /// `None` for a pinned event that has lost its counter.
    pub fn read(&self) -> io::Result<Option<Reading>> {
        let mut reading = Reading::default();
        let length = (&self.0).read(bytemuck::bytes_of_mut(&mut reading))?;
        Ok((length == size_of::<Reading>()).then_some(reading))
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Says why `what` would not open, and what to do.
pub fn explain(errno: Errno, what: &str, cpu: Cpu) -> anyhow::Error {
    let advice = match errno {
        Errno::EACCES | Errno::EPERM => {
            "run as root, or with CAP_SYS_ADMIN; CAP_PERFMON will do if kernel.perf_event_paranoid is at most 2"
        }
        Errno::EBUSY => "another profiler holds that PMU; stop it first",
        Errno::EMFILE => "raise the hard limit on open files (ulimit -Hn), or narrow -C",
        Errno::ENODEV => "the CPU has gone offline; start again",
        Errno::E2BIG => "this kernel lacks one of its config words; drop that term",
        _ => "check its terms and modifiers against `spe-agent list`",
    };
    let what = format!("cannot open {what} on CPU {cpu}");
    KernelError::new(Facility::PerfEvents, what, errno, advice).into()
}
