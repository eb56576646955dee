//! A per-CPU array whose values' length is fixed only at load.

#![expect(unsafe_code, reason = "aya wants a value's type, and libbpf-rs allocates for each CPU")]

use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result};
use aya::maps::MapData;
use libbpf_rs::libbpf_sys;

use super::object::Unlinked;
use crate::sys::bpf::checked;

pub struct PerCpuWords {
    map: MapData,
    /// The words of one key on all possible CPUs.
    length: usize,
}

impl PerCpuWords {
    pub fn create(object: &mut Unlinked, name: &str, entries: u32, bytes: usize) -> Result<Self> {
        let map = object.create_with(name, |map| {
            map.set_max_entries(entries);
            map.set_value_size(bytes as u32);
        })?;
        let length = libbpf_rs::num_possible_cpus()? * bytes.div_ceil(size_of::<u64>());
        Ok(Self { map, length })
    }

    /// Reads each possible CPU's value, one after the other.
    pub fn read(&self, key: u32, into: &mut Vec<u64>) -> Result<()> {
        into.resize(self.length, 0);
        // SAFETY: the key is an array's, and the buffer holds a value for each possible CPU.
        let result = unsafe {
            libbpf_sys::bpf_map_lookup_elem(
                self.fd(),
                (&raw const key).cast(),
                into.as_mut_ptr().cast(),
            )
        };
        checked(result).map(drop).context("cannot read a map of the probes")
    }

    /// Values that are left out become zero.
    pub fn write(&self, key: u32, values: &[u64]) -> Result<()> {
        let mut values = values.to_vec();
        values.resize(self.length, 0);
        // SAFETY: as for reading.
        let result = unsafe {
            libbpf_sys::bpf_map_update_elem(
                self.fd(),
                (&raw const key).cast(),
                values.as_ptr().cast(),
                0,
            )
        };
        checked(result).map(drop).context("cannot steer the probes")
    }

    fn fd(&self) -> i32 {
        self.map.fd().as_fd().as_raw_fd()
    }
}
