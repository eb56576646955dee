//! A page whose first reader sleeps until the test lets it go on.

#![expect(unsafe_code, reason = "nix has no wrapper for userfaultfd")]

use std::{
    fs::File,
    io::Read,
    num::NonZeroUsize,
    os::fd::{AsRawFd, FromRawFd},
};

use nix::{
    libc,
    sys::mman::{MapFlags, ProtFlags, mmap_anonymous},
};

/// The largest page that a guest has.
const PAGE: usize = 16 << 10;
const API: u64 = 0xaa;
const MODE_MISSING: u64 = 1;

nix::ioctl_readwrite!(handshake, API, 0x3f, [u64; 3]);
nix::ioctl_readwrite!(register, API, 0x00, [u64; 4]);

/// Dropping it wakes the reader.
pub struct Trap {
    pub address: u64,
    faults: File,
}

impl Trap {
    pub fn new() -> Self {
        let length = NonZeroUsize::new(PAGE).unwrap();
        // SAFETY: the mapping and the descriptor are new, and each ioctl gets the struct it expects.
        unsafe {
            let page =
                mmap_anonymous(None, length, ProtFlags::PROT_READ, MapFlags::MAP_PRIVATE).unwrap();
            let address = page.as_ptr() as u64;
            let fd = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC);
            assert!(fd >= 0, "this kernel has no userfaultfd");
            let faults = File::from_raw_fd(fd as i32);
            handshake(faults.as_raw_fd(), &mut [API, 0, 0]).unwrap();
            register(faults.as_raw_fd(), &mut [address, PAGE as u64, MODE_MISSING, 0]).unwrap();
            Self { address, faults }
        }
    }

    pub fn wait_for_reader(&mut self) {
        self.faults.read_exact(&mut [0; 32]).unwrap();
    }
}
