//! Finds the CPUs that have lost their events.
//!
//! The kernel stops a CPU's events for good when it goes offline, as all CPUs but one do while the
//! host is suspended. The descriptors stay valid, and nothing tells their owner.

use std::{collections::BTreeMap, io, mem, os::fd::AsRawFd, thread, time::Duration};

use anyhow::Result;
use nix::{
    libc,
    sys::socket::{AddressFamily, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, socket},
};
use tokio::net::unix::pipe::Receiver;

use super::{group::open_dummy, perf_event::PerfEvent};
use crate::base::{Cpu, CpuSet};

/// A CPU without a stable clock holds its time still while its tick is late, as under a busy
/// hypervisor. This is two of the slowest ticks.
const LONGEST_STANDSTILL: Duration = Duration::from_millis(20);

/// An event that counts nothing, and so shows only whether its CPU's events still run.
struct DummyEvent {
    event: PerfEvent,
    running: u64,
    has_stopped: bool,
}

pub struct Witnesses(BTreeMap<Cpu, DummyEvent>);

impl DummyEvent {
    /// A witness that still runs proves the same of the events opened on `cpu` after it.
    fn open(cpu: Cpu) -> Result<Self> {
        Ok(Self { event: open_dummy(cpu, PerfEvent::open)?, running: 0, has_stopped: false })
    }

    /// Whether the running time has grown since the last call.
    fn has_run(&mut self) -> io::Result<bool> {
        let now = self.event.read()?.map_or(self.running, |reading| reading.running);
        Ok(mem::replace(&mut self.running, now) != now)
    }
}

impl Witnesses {
    pub fn open(cpus: &CpuSet) -> Result<Self> {
        cpus.iter().map(|cpu| Ok((cpu, DummyEvent::open(cpu)?))).collect::<Result<_>>().map(Self)
    }

    /// Opens a new witness on `cpu`, in place of any old one.
    pub fn add(&mut self, cpu: Cpu) -> Result<()> {
        self.0.insert(cpu, DummyEvent::open(cpu)?);
        Ok(())
    }

    pub fn remove(&mut self, cpu: Cpu) {
        self.0.remove(&cpu);
    }

    /// The CPUs whose events are running now. Takes twice as long as [`Self::have_run`].
    pub fn are_running(&mut self) -> io::Result<CpuSet> {
        self.have_run().and_then(|_| self.have_run())
    }

    /// The CPUs whose events have run at all since the last call.
    pub fn have_run(&mut self) -> io::Result<CpuSet> {
        let mut silent = Vec::new();
        for witness in self.0.values_mut().filter(|it| !it.has_stopped) {
            if !witness.has_run()? {
                silent.push(witness);
            }
        }
        if !silent.is_empty() {
            thread::sleep(LONGEST_STANDSTILL);
        }
        for witness in silent {
            witness.has_stopped = !witness.has_run()?;
        }
        Ok(self.0.iter().filter(|(_, it)| !it.has_stopped).map(|(&cpu, _)| cpu).collect())
    }
}

/// The kernel's uevents, which announce CPU hotplug. The netlink socket is read like a pipe.
pub struct CpuNews(Receiver);

impl CpuNews {
    pub fn listen() -> io::Result<Self> {
        const FROM_THE_KERNEL: u32 = 1;
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let protocol = SockProtocol::NetlinkKObjectUEvent;
        let socket = socket(AddressFamily::Netlink, SockType::Datagram, flags, protocol)?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, FROM_THE_KERNEL))?;
        Receiver::from_owned_fd_unchecked(socket).map(Self)
    }

    /// Waits until a CPU may have gone online or offline. Cancel-safe.
    pub async fn next(&self) -> io::Result<()> {
        const SUBJECTS: [&[u8]; 2] =
            [b"online@/devices/system/cpu/", b"offline@/devices/system/cpu/"];
        let (mut message, mut has_news) = ([0; 32], false);
        while !has_news {
            self.0.readable().await?;
            loop {
                has_news |= match self.0.try_read(&mut message) {
                    Ok(length) => SUBJECTS.iter().any(|it| message[..length].starts_with(it)),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    // The kernel has dropped some uevents.
                    Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => true,
                    Err(error) => return Err(error),
                };
            }
        }
        Ok(())
    }
}
