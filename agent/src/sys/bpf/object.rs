//! A BPF object that aya has parsed and linked once, and from which any number of programs load.
//!
//! aya's own loader would parse all of the kernel's BTF for each copy, cap the counters' map at one
//! entry for each CPU, and give a kprobe or fentry no cookie.

use std::{
    collections::HashSet,
    ffi::CString,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use agent_common::SETTING_PLACEHOLDER;
use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::{EbpfSectionKind, btf::BtfFeatures};
use bytemuck::Pod;
use libbpf_rs::libbpf_sys::{
    BPF_ALU64, BPF_DW, BPF_IMM, BPF_K, BPF_LD, BPF_MAP_TYPE_RINGBUF, BPF_MOV, BPF_PSEUDO_MAP_VALUE,
};
use nix::errno::Errno;

use super::{
    Array, BpfFunction, Map, MapType, ProgramInfo, ProgramKind, RingBuffer, btf, calls, explained,
};

/// An object whose maps are being made.
pub struct Unlinked {
    object: aya_obj::Object,
    made: Vec<(String, OwnedFd, aya_obj::Map)>,
}

pub struct Linked {
    object: aya_obj::Object,
    btf: OwnedFd,
    /// Closing the counters' map would empty it.
    _maps: Vec<OwnedFd>,
}

/// Where a program's global variables are: an offset in the only value of a map.
#[derive(Clone, Copy)]
pub struct GlobalsLayout<'a> {
    pub map: BorrowedFd<'a>,
    pub offset: u32,
}

impl Unlinked {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Ok(Self { object: aya_obj::Object::parse(bytes)?, made: Vec::new() })
    }

    pub fn create(&mut self, name: &str, entries: u32) -> Result<Map> {
        opened(&self.create_with(name, |map| map.set_max_entries(entries))?)
    }

    /// Creates a map whose values have another size than the object declares.
    pub fn create_sized(&mut self, name: &str, entries: u32, value_bytes: usize) -> Result<Map> {
        opened(&self.create_with(name, |map| {
            map.set_max_entries(entries);
            map.set_value_size(value_bytes as u32);
        })?)
    }

    /// Creates a hash map whose keys and values are both shorter than the object declares.
    pub fn create_keyed(
        &mut self,
        name: &str,
        entries: u32,
        [key, value]: [usize; 2],
    ) -> Result<Map> {
        let map = Map::with_keys(
            MapType::Hash,
            &CString::new(name)?,
            [key as u32, value as u32],
            entries,
        )?;
        self.provide(name, map.as_fd().try_clone_to_owned()?).map(|()| map)
    }

    pub fn array<V: Pod>(&mut self, name: &str, entries: u32) -> Result<Array<V>> {
        self.create(name, entries).map(Array::new)
    }

    /// Creates a ring buffer. Without `bytes`, it has the size that the object declares.
    pub fn ring(&mut self, name: &str, bytes: Option<u32>) -> Result<RingBuffer> {
        RingBuffer::new(self.create_with(name, |map| {
            map.set_max_entries(bytes.unwrap_or(map.max_entries()));
        })?)
    }

    fn create_with(
        &mut self,
        name: &str,
        adjust: impl FnOnce(&mut aya_obj::Map),
    ) -> Result<MapData> {
        let mut map = self.take(name)?;
        adjust(&mut map);
        if map.map_type() == BPF_MAP_TYPE_RINGBUF {
            map.set_max_entries(map.max_entries().max(crate::sys::page_size() as u32));
        }
        if let aya_obj::Map::Btf(map) = &mut map {
            (map.def.btf_key_type_id, map.def.btf_value_type_id) = (0, 0);
        }
        let data = MapData::create(map.clone(), name, None)?;
        self.made.push((name.to_owned(), data.fd().as_fd().try_clone_to_owned()?, map));
        Ok(data)
    }

    /// Uses a map that was made elsewhere.
    pub fn provide(&mut self, name: &str, fd: OwnedFd) -> Result<()> {
        let map = self.take(name)?;
        self.made.push((name.to_owned(), fd, map));
        Ok(())
    }

    /// Makes the remaining maps as the object declares them.
    pub fn link(mut self) -> Result<Linked> {
        for (name, map) in self.object.maps.clone() {
            let data = self.create_with(&name, |_| {})?;
            if map.section_kind() == EbpfSectionKind::Rodata {
                let constants = opened(&data)?;
                constants.set(&0u32, map.data())?;
                constants.freeze()?;
            }
        }
        let Self { mut object, made } = self;
        // Without global functions: a loop's callback must be static, whatever its symbol says.
        let features = BtfFeatures::new(true, false, true, true, true, true, true, true);
        let btf = object.fixup_and_sanitize_btf(&features)?.context("the probes lack BTF")?;
        let btf = explained("load", calls::load_btf(&btf.to_bytes()), None)?;

        let text: HashSet<_> = object.functions.keys().map(|&(section, _)| section).collect();
        let maps = made.iter().map(|(name, fd, map)| (name.as_str(), fd.as_raw_fd(), map));
        object.relocate_maps(maps, &text)?;
        object.relocate_calls(&text)?;
        Ok(Linked { object, btf, _maps: made.into_iter().map(|(_, fd, _)| fd).collect() })
    }

    fn take(&mut self, name: &str) -> Result<aya_obj::Map> {
        self.object.maps.remove(name).with_context(|| format!("the probes lack {name}"))
    }
}

fn opened(map: &MapData) -> Result<Map> {
    Ok(Map::from_fd(map.fd().as_fd().try_clone_to_owned()?)?)
}

impl Linked {
    /// The functions of a program that was loaded from here. Unlike [`BpfFunction::all_of`], this
    /// opens nothing by its id, which would take `CAP_SYS_ADMIN`.
    pub fn functions_of(&self, program: &ProgramInfo) -> Result<Vec<BpfFunction>, Errno> {
        let names = btf::type_names(&self.btf, &program.function_types)?;
        let function =
            |(name, &type_id)| BpfFunction { name, type_id, is_exception_callback: false };
        Ok(names.into_iter().zip(&program.function_types).map(function).collect())
    }

    /// Loads one program. The fields of `settings` are all `u32`. `variables` replaces the object's
    /// global variables. The verifier's log is shown if libbpf's is.
    pub fn load(
        &self,
        name: &str,
        purpose: ProgramKind<'_>,
        settings: &impl Pod,
        variables: Option<GlobalsLayout<'_>>,
    ) -> Result<OwnedFd, Errno> {
        const SETS_REGISTER: u32 = BPF_ALU64 | BPF_MOV | BPF_K;
        const LOADS_ADDRESS: u32 = BPF_LD | BPF_DW | BPF_IMM;
        let program = &self.object.programs[name];
        let mut function = self.object.functions[&program.function_key()].clone();
        // An address takes two instructions: one for the map, and one for the offset.
        let mut offset_due = None;
        for instruction in &mut function.instructions {
            let offset = instruction.imm.cast_unsigned().wrapping_sub(SETTING_PLACEHOLDER) as usize;
            let setting = bytemuck::bytes_of(settings).get(offset..).and_then(<[u8]>::first_chunk);
            let replacement = match (instruction.code.into(), instruction.src_reg().into()) {
                _ if offset_due.is_some() => offset_due.take(),
                (SETS_REGISTER, _) => setting.copied().map(i32::from_ne_bytes),
                (LOADS_ADDRESS, BPF_PSEUDO_MAP_VALUE) => variables.map(|it| {
                    offset_due = Some(it.offset.cast_signed());
                    it.map.as_raw_fd()
                }),
                _ => None,
            };
            instruction.imm = replacement.unwrap_or(instruction.imm);
        }
        let mut log = libbpf_rs::get_print().map(|_| String::new());
        let result = calls::load_program(
            &function,
            &program.license,
            self.btf.as_fd(),
            purpose,
            log.as_mut(),
        );
        if let Some(log) = log.filter(|log| !log.is_empty()) {
            log::info!("{}", log.trim_end());
        }
        result
    }
}
