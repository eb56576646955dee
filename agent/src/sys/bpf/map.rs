//! BPF maps, whoever has created them.

#![expect(unsafe_code, reason = "aya wants a value's type, and libbpf-rs allocates for each CPU")]

use std::{
    ffi::{CStr, c_int, c_void},
    io,
    marker::PhantomData,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    ptr,
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use bytemuck::{Pod, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use libbpf_rs::{MapType, libbpf_sys as sys};
use nix::errno::Errno;

use super::calls::{checked, ids_after, owned};

/// A map of any type. A value of the wrong size gives `EINVAL`, and so does a key that is too short.
/// Of a longer key, only the beginning counts.
pub struct Map {
    fd: OwnedFd,
    info: sys::bpf_map_info,
    /// The size of what one key holds, which in a per-CPU map is a value for each possible CPU.
    bytes_per_key: usize,
}

impl Map {
    /// Creates a map outside any BPF object. Its keys are `u32` indices.
    pub fn create(kind: MapType, name: &CStr, value_bytes: u32, entries: u32) -> io::Result<Self> {
        Self::with_keys(kind, name, [size_of::<u32>() as u32, value_bytes], entries)
    }

    pub(super) fn with_keys(
        kind: MapType,
        name: &CStr,
        [key_bytes, value_bytes]: [u32; 2],
        entries: u32,
    ) -> io::Result<Self> {
        let options = sys::bpf_map_create_opts {
            sz: size_of::<sys::bpf_map_create_opts>() as _,
            // A plain array is read through `mmap`.
            map_flags: if kind == MapType::Array { sys::BPF_F_MMAPABLE } else { 0 },
            ..Default::default()
        };
        // SAFETY: the name is a string, and the options state their size.
        let fd = owned(unsafe {
            sys::bpf_map_create(
                kind as _,
                name.as_ptr(),
                key_bytes,
                value_bytes,
                entries,
                &raw const options,
            )
        });
        Ok(Self::from_fd(fd?)?)
    }

    /// The ids of all loaded maps, in ascending order.
    pub fn ids() -> Result<Vec<u32>, Errno> {
        ids_after(0, sys::bpf_map_get_next_id)
    }

    pub fn from_id(id: u32) -> Result<Self, Errno> {
        // SAFETY: the argument is no pointer.
        Self::from_fd(owned(unsafe { sys::bpf_map_get_fd_by_id(id) })?)
    }

    pub(super) fn from_fd(fd: OwnedFd) -> Result<Self, Errno> {
        let mut info = sys::bpf_map_info::default();
        let mut size = size_of_val(&info) as u32;
        // SAFETY: `info` is valid for `size`.
        checked(unsafe {
            sys::bpf_map_get_info_by_fd(fd.as_raw_fd(), &raw mut info, &raw mut size)
        })?;
        let mut bytes_per_key = info.value_size as usize;
        if MapType::from(info.type_).is_percpu() {
            bytes_per_key = bytes_per_key.next_multiple_of(size_of::<u64>()) * possible_cpus()?;
        }
        Ok(Self { fd, info, bytes_per_key })
    }

    pub fn id(&self) -> u32 {
        self.info.id
    }

    pub fn kind(&self) -> MapType {
        self.info.type_.into()
    }

    /// The name as the kernel keeps it, cut to 15 characters.
    pub fn name(&self) -> String {
        let name = CStr::from_bytes_until_nul(cast_slice(&self.info.name)).unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    pub fn max_entries(&self) -> u32 {
        self.info.max_entries
    }

    pub fn bytes_per_key(&self) -> usize {
        self.bytes_per_key
    }

    pub fn get<V: Pod>(&self, key: &impl Pod) -> Result<V, Errno> {
        let mut value = [V::zeroed()];
        self.look_up(sys::bpf_map_lookup_elem, key, cast_slice_mut(&mut value)).map(|()| value[0])
    }

    /// Reads a value whose length is fixed only at load. A missing key gives `ENOENT`.
    pub fn read_words(&self, key: &impl Pod, into: &mut Vec<u64>) -> Result<(), Errno> {
        into.resize(self.bytes_per_key / size_of::<u64>(), 0);
        self.look_up(sys::bpf_map_lookup_elem, key, cast_slice_mut(into))
    }

    /// Deletes a key, and returns its last value.
    pub fn take_words(&self, key: &impl Pod) -> Result<Vec<u64>, Errno> {
        let mut words = vec![0; self.bytes_per_key / size_of::<u64>()];
        self.look_up(sys::bpf_map_lookup_and_delete_elem, key, cast_slice_mut(&mut words))?;
        Ok(words)
    }

    /// Sets a key's value, or in a per-CPU map its values.
    pub fn set(&self, key: &impl Pod, values: &[impl Pod]) -> Result<(), Errno> {
        let key = self.key(key)?;
        has_size(size_of_val(values), self.bytes_per_key)?;
        // SAFETY: both buffers have the sizes that the map has.
        checked(unsafe { sys::bpf_map_update_elem(self.raw(), key, values.as_ptr().cast(), 0) })
            .map(drop)
    }

    pub fn delete(&self, key: &impl Pod) -> Result<(), Errno> {
        let key = self.key(key)?;
        // SAFETY: the key has the size that the map has.
        checked(unsafe { sys::bpf_map_delete_elem(self.raw(), key) }).map(drop)
    }

    /// All keys of a hash map, read with one system call.
    pub fn keys<K: Pod>(&self) -> Result<Vec<K>, Errno> {
        self.key(&K::zeroed())?;
        let (mut count, key_bytes) = (self.max_entries(), self.info.key_size as usize);
        let mut keys = vec![0u8; count as usize * key_bytes];
        let mut values = vec![0u8; count as usize * self.bytes_per_key];
        // The kernel says where it has stopped: with a bucket's number, or else with a key.
        let mut end = vec![0u8; size_of::<K>().max(size_of::<u32>())];
        // SAFETY: the buffers hold `count` keys and values, and the start and options may be null.
        let result = checked(unsafe {
            sys::bpf_map_lookup_batch(
                self.raw(),
                ptr::null_mut(),
                end.as_mut_ptr().cast(),
                keys.as_mut_ptr().cast(),
                values.as_mut_ptr().cast(),
                &raw mut count,
                ptr::null(),
            )
        });
        let keys = keys.chunks(key_bytes).take(count as usize).map(padded).collect();
        match result {
            // `ENOENT` says that the end of the map was reached.
            Ok(_) | Err(Errno::ENOENT) => Ok(keys),
            Err(errno) => Err(errno),
        }
    }

    /// Makes the map constant, so that the verifier can rely on its values.
    pub(super) fn freeze(&self) -> Result<(), Errno> {
        // SAFETY: the descriptor is open.
        checked(unsafe { sys::bpf_map_freeze(self.raw()) }).map(drop)
    }

    fn look_up(
        &self,
        command: unsafe extern "C" fn(c_int, *const c_void, *mut c_void) -> c_int,
        key: &impl Pod,
        into: &mut [u8],
    ) -> Result<(), Errno> {
        let key = self.key(key)?;
        has_size(into.len(), self.bytes_per_key)?;
        // SAFETY: both buffers have the sizes that the map has.
        checked(unsafe { command(self.raw(), key, into.as_mut_ptr().cast()) }).map(drop)
    }

    fn key(&self, key: &impl Pod) -> Result<*const c_void, Errno> {
        Ok(bytes_of(key).get(..self.info.key_size as usize).ok_or(Errno::EINVAL)?.as_ptr().cast())
    }

    fn raw(&self) -> c_int {
        self.fd.as_raw_fd()
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// A value from its first bytes. The rest are zero.
pub fn padded<T: Pod>(bytes: &[u8]) -> T {
    let mut value = T::zeroed();
    bytemuck::bytes_of_mut(&mut value)[..bytes.len()].copy_from_slice(bytes);
    value
}

fn has_size(given: usize, wanted: usize) -> Result<(), Errno> {
    if given == wanted { Ok(()) } else { Err(Errno::EINVAL) }
}

/// How many values each key of a per-CPU map has.
pub fn possible_cpus() -> Result<usize, Errno> {
    // SAFETY: it takes no argument.
    checked(unsafe { sys::libbpf_num_possible_cpus() }).map(|count| count as usize)
}

/// An array map whose values are of type `V`.
pub struct Array<V>(Map, PhantomData<V>);

impl<V: Pod> Array<V> {
    pub(super) fn new(map: Map) -> Self {
        Self(map, PhantomData)
    }

    pub fn get(&self, index: u32) -> Result<V, Errno> {
        self.0.get(&index)
    }

    pub fn set(&self, index: u32, value: V) -> Result<(), Errno> {
        self.0.set(&index, &[value])
    }
}

/// The reading end of a BPF ring buffer. Its descriptor can be polled.
pub struct RingBuffer(RingBuf<MapData>);

impl RingBuffer {
    pub(super) fn new(map: MapData) -> Result<Self> {
        Ok(Self(aya::maps::Map::RingBuf(map).try_into()?))
    }

    /// Takes records, which must all be of type `T`, until the ring is empty.
    pub fn drain<T: Pod>(&mut self) -> impl Iterator<Item = T> {
        self.drain_with(pod_read_unaligned)
    }

    /// Takes records until the ring is empty, and gives what `read` makes of each one's bytes.
    pub fn drain_with<T>(&mut self, mut read: impl FnMut(&[u8]) -> T) -> impl Iterator<Item = T> {
        std::iter::from_fn(move || self.0.next().map(|bytes| read(&bytes)))
    }

    pub fn clear(&mut self) {
        while self.0.next().is_some() {}
    }
}

impl AsFd for RingBuffer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
