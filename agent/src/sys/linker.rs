//! What the agent's own dynamic linker has resolved.

#![expect(unsafe_code, reason = "the C library has no safe form of `dlsym`")]

use std::ffi::CString;

use nix::libc;

/// Where a call of the function `name` would go in the agent.
pub fn address_of(name: &str) -> Option<u64> {
    let name = CString::new(name).ok()?;
    // SAFETY: the name is a string, and only libraries that are loaded already are searched.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    (!address.is_null()).then(|| address.addr() as u64)
}
