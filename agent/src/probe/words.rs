//! A per-CPU array whose values' length is fixed only at load.

use anyhow::{Context, Result};

use crate::sys::bpf::{Map, Unlinked};

pub struct PerCpuWords(Map);

impl PerCpuWords {
    pub fn create(object: &mut Unlinked, name: &str, entries: u32, bytes: usize) -> Result<Self> {
        object.create_sized(name, entries, bytes).map(Self)
    }

    /// Reads each possible CPU's value, one after the other.
    pub fn read(&self, key: u32, into: &mut Vec<u64>) -> Result<()> {
        self.0.read_words(&key, into).context("cannot read a map of the probes")
    }

    /// Values that are left out become zero.
    pub fn write(&self, key: u32, values: &[u64]) -> Result<()> {
        let mut values = values.to_vec();
        values.resize(self.0.bytes_per_key() / size_of::<u64>(), 0);
        self.0.set(&key, &values).context("cannot steer the probes")
    }
}
