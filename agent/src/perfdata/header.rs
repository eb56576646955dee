//! What a recording says about itself. In pipe mode that comes record by record.

use std::{ops::Range, time::Duration};

use hashbrown::HashMap;

use super::{
    Mode,
    bpf::BpfPrograms,
    events::EventList,
    fields::{ByteOrder, Fields, RecordHeader},
    spe_setup::Conversion,
};
use crate::{
    base::{Cpu, EventIndex, Time},
    spe::Midr,
    symbol::{BuildId, RecordingHost},
};

pub const PIPE_HEADER_SIZE: usize = 16;
pub const FILE_HEADER_SIZE: usize = 104;
pub const SECTION_SIZE: usize = 16;

pub mod feature {
    pub const BUILD_ID: u64 = 2;
    pub const HOSTNAME: u64 = 3;
    pub const OS_RELEASE: u64 = 4;
    pub const VERSION: u64 = 5;
    pub const ARCH: u64 = 6;
    pub const CPUS: u64 = 7;
    pub const CPU_DESCRIPTION: u64 = 8;
    pub const CPU_ID: u64 = 9;
    pub const MEMORY: u64 = 10;
    pub const COMMAND_LINE: u64 = 11;
    pub const EVENTS: u64 = 12;
    pub const NODES: u64 = 14;
    pub const PMUS: u64 = 16;
    pub const GROUPS: u64 = 17;
    pub const AUX_INDEX: u64 = 18;
    pub const DIRECTORY: u64 = 24;
    pub const BPF_PROGRAMS: u64 = 25;
    pub const BPF_BTF: u64 = 26;
    pub const CLOCK: u64 = 29;
}

pub const BUILD_ID_HAS_SIZE: u32 = 1 << 15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, derive_more::Display)]
pub enum Container {
    #[default]
    #[display("file")]
    File,
    #[display("pipe")]
    Pipe,
    #[display("raw")]
    Raw,
}

/// The clock that `perf record --clockid` chose, read together with the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub id: u32,
    pub since_epoch: Duration,
    pub time: Time,
}

#[derive(Default)]
pub struct Header {
    pub container: Container,
    pub(super) order: ByteOrder,
    /// Where the records are, in file mode.
    pub data: Range<u64>,
    pub is_compressed: bool,
    pub host: RecordingHost,
    pub perf_version: Option<String>,
    pub cpus_available: Option<u32>,
    pub cpus_online: Option<u32>,
    pub cpu_description: Option<String>,
    pub cpu_id: Option<String>,
    pub memory_kib: Option<u64>,
    pub command_line: Option<Vec<String>>,
    pub clock: Option<Clock>,
    pub events: EventList,
    /// Each group's first event, and how many it has.
    pub groups: Vec<(EventIndex, u32)>,
    pub has_spe: bool,
    pub models: HashMap<Cpu, Midr>,
    pub kernel_build_id: Option<BuildId>,
    pub bpf_programs: BpfPrograms,
    pub(super) build_ids: HashMap<Box<[u8]>, BuildId>,
    /// The model from `--midr`, which overrides the recording's.
    pub(super) given_model: Option<Midr>,
    pub(super) conversion: Option<Conversion>,
    /// Whether the samples are in other files beside this one.
    pub(super) is_part_of_directory: bool,
}

impl Header {
    pub fn model_of(&self, cpu: Option<Cpu>) -> Option<Midr> {
        let recorded = || match cpu {
            Some(cpu) if self.models.contains_key(&cpu) => Some(self.models[&cpu]),
            _ if self.models.is_empty() => self.cpu_id.as_ref()?.parse().ok(),
            // A thread's records come from any CPU, so only a model that all have will do.
            _ => {
                let first = *self.models.values().next()?;
                self.models.values().all(|other| other.is_same_core(first)).then_some(first)
            }
        };
        self.given_model.or_else(recorded)
    }

    /// The conversion of SPE's timestamps to the other records' clock, if there is one.
    pub fn conversion(&self) -> Option<Conversion> {
        self.conversion.filter(|_| !self.events.have_own_clock())
    }

    /// Whether the order of the records in time is known.
    pub fn is_timed(&self) -> bool {
        self.events.are_timed()
    }

    pub fn build_id_of(&self, name: &[u8]) -> Option<&BuildId> {
        self.build_ids.get(name)
    }

    /// Reads one feature section. `None` if it is damaged.
    pub(super) fn read_feature(&mut self, feature: u64, mut fields: Fields<'_>) -> Option<()> {
        let fields = &mut fields;
        match feature {
            feature::BUILD_ID => {
                while !fields.0.is_empty() {
                    let header = fields.record_header()?;
                    let body = fields.part(header.size.checked_sub(RecordHeader::SIZE)? as u64)?;
                    self.read_build_id(header, body)?;
                }
            }
            feature::HOSTNAME => self.host.name = Some(fields.text()?),
            feature::OS_RELEASE => self.host.release = Some(fields.text()?),
            feature::VERSION => self.perf_version = Some(fields.text()?),
            feature::ARCH => self.events.ran_on(self.host.architecture.insert(fields.text()?)),
            feature::CPUS => (self.cpus_available, self.cpus_online) = (fields.u32(), fields.u32()),
            // perf leaves a feature empty that it could not find out.
            feature::CPU_DESCRIPTION => self.cpu_description = fields.text(),
            feature::CPU_ID => self.cpu_id = fields.text(),
            feature::MEMORY => self.memory_kib = fields.u64(),
            feature::COMMAND_LINE => {
                let words = (0..fields.u32()?).map(|_| fields.text());
                self.command_line = Some(words.collect::<Option<_>>()?);
            }
            feature::EVENTS => self.read_event_names(fields)?,
            feature::GROUPS => {
                let groups = (0..fields.u32()?).map(|_| {
                    fields.text()?;
                    Some((EventIndex(fields.u32()? as u16), fields.u32()?))
                });
                self.groups = groups.collect::<Option<_>>()?;
            }
            feature::CLOCK => {
                let (_version, id) = (fields.u32()?, fields.u32()?);
                let since_epoch = Duration::from_nanos(fields.u64()?);
                self.clock = Some(Clock { id, since_epoch, time: Time(fields.u64()?) });
            }
            feature::DIRECTORY => self.is_part_of_directory = true,
            feature::BPF_PROGRAMS | feature::BPF_BTF if self.order == ByteOrder::Big => {}
            feature::BPF_PROGRAMS => self.bpf_programs.read_programs(fields)?,
            feature::BPF_BTF => self.bpf_programs.read_btf(fields)?,
            _ => {}
        }
        Some(())
    }

    fn read_event_names(&mut self, fields: &mut Fields<'_>) -> Option<()> {
        let (count, attr_size) = (fields.u32()?, fields.u32()?);
        for index in 0..count {
            fields.bytes(attr_size.into())?;
            let (ids, name) = (fields.u32()?, fields.text()?);
            let by_id = fields.words(ids.into())?.u64().and_then(|id| self.events.with_id(id));
            self.events.rename(by_id.unwrap_or(EventIndex(index.try_into().ok()?)), name);
        }
        Some(())
    }

    pub(super) fn read_build_id(
        &mut self,
        header: RecordHeader,
        mut fields: Fields<'_>,
    ) -> Option<()> {
        let (_process, id, name) = (fields.u32()?, fields.bytes(24)?, fields.name());
        let length = if header.misc & BUILD_ID_HAS_SIZE == 0 { 20 } else { id[20].min(20) };
        let Some(id) = BuildId::new(&id[..length.into()]) else { return Some(()) };
        let is_module = || {
            name.starts_with(b"[") && !name.starts_with(b"[kernel")
                || name.split(|&byte| byte == b'.').rev().take(2).any(|ending| ending == b"ko")
        };
        match Mode::of_misc(header.misc) {
            Some(Mode::Foreign) => {}
            // perf lists the kernel under the path of its vmlinux, if it has found one.
            Some(Mode::Kernel) if !is_module() => self.kernel_build_id = Some(id),
            _ => _ = self.build_ids.insert(name.into(), id),
        }
        Some(())
    }
}
