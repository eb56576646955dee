//! The BTF in the kernel: its own and its modules', by which fentry names a function, and programs'.

#![expect(unsafe_code, reason = "libbpf-rs can neither read a module's BTF nor open it")]

use std::{
    cell::RefCell,
    ffi::{CStr, CString},
    iter,
    os::fd::{AsRawFd, OwnedFd},
    ptr::{self, NonNull},
    sync::{Arc, LazyLock},
};

use hashbrown::HashMap;
use libbpf_rs::libbpf_sys::{self, bpf_btf_info};
use nix::errno::Errno;

use super::sys;

/// The kernel's `MODULE_NAME_LEN`, rounded up.
const NAME_SIZE: usize = 64;

#[derive(Clone, Debug)]
pub struct BtfFunction {
    /// The module's BTF, or nothing for the kernel's own.
    pub object: Option<Arc<OwnedFd>>,
    pub type_id: u32,
}

impl BtfFunction {
    /// The id of the BTF that `type_id` belongs to, by which a link names its target.
    pub fn object_id(&self) -> Option<u32> {
        static VMLINUX: LazyLock<Option<u32>> = LazyLock::new(|| id_of(&open_module("vmlinux")?));
        match &self.object {
            Some(module) => id_of(module),
            None => *VMLINUX,
        }
    }
}

pub struct KernelBtf {
    /// Those asked for so far. They point into `vmlinux`, and so are dropped before it.
    modules: RefCell<HashMap<String, Option<Module>>>,
    vmlinux: Types,
}

struct Module {
    types: Types,
    object: Arc<OwnedFd>,
}

impl KernelBtf {
    /// Gives nothing for a kernel without BTF.
    pub fn of_host() -> Option<Self> {
        // SAFETY: there is no base.
        let vmlinux = unsafe { Types::read("vmlinux", None) }?;
        Some(Self { modules: RefCell::default(), vmlinux })
    }

    pub fn function(&self, module: Option<&str>, name: &str) -> Option<BtfFunction> {
        let Some(module) = module else {
            return Some(BtfFunction { object: None, type_id: self.vmlinux.function(name)? });
        };
        let mut modules = self.modules.borrow_mut();
        let module = modules.entry_ref(module).or_insert_with(|| {
            // SAFETY: the result stays in `self.modules`, which `self.vmlinux` outlives.
            let types = unsafe { Types::read(module, Some(&self.vmlinux)) }?;
            Some(Module { types, object: Arc::new(open_module(module)?) })
        });
        let Module { types, object } = module.as_ref()?;
        // A module's types are numbered after the kernel's, and the search covers both.
        let type_id = types.function(name).filter(|&id| id >= self.vmlinux.count())?;
        Some(BtfFunction { object: Some(Arc::clone(object)), type_id })
    }
}

struct Types(NonNull<libbpf_sys::btf>);

impl Types {
    /// # Safety
    ///
    /// `base` must outlive the result.
    unsafe fn read(name: &str, base: Option<&Self>) -> Option<Self> {
        let path = CString::new(format!("/sys/kernel/btf/{name}")).ok()?;
        let base = base.map_or(ptr::null_mut(), |base| base.0.as_ptr());
        // SAFETY: the path is a C string, and the base is null or alive.
        NonNull::new(unsafe { libbpf_sys::btf__parse_raw_split(path.as_ptr(), base) }).map(Self)
    }

    fn function(&self, name: &str) -> Option<u32> {
        let (name, kind) = (CString::new(name).ok()?, libbpf_sys::BTF_KIND_FUNC);
        // SAFETY: the types are alive, and the name is a C string.
        let id =
            unsafe { libbpf_sys::btf__find_by_name_kind(self.0.as_ptr(), name.as_ptr(), kind) };
        u32::try_from(id).ok().filter(|&id| id != 0)
    }

    fn count(&self) -> u32 {
        // SAFETY: the types are alive.
        unsafe { libbpf_sys::btf__type_cnt(self.0.as_ptr()) }
    }
}

impl Drop for Types {
    fn drop(&mut self) {
        // SAFETY: libbpf allocated the types, and this is their only owner.
        unsafe { libbpf_sys::btf__free(self.0.as_ptr()) }
    }
}

fn open_module(module: &str) -> Option<OwnedFd> {
    let mut id = 0;
    let ids = iter::from_fn(|| {
        // SAFETY: `id` is writable.
        (unsafe { libbpf_sys::bpf_btf_get_next_id(id, &raw mut id) } == 0).then_some(id)
    });
    ids.flat_map(open).find(|object| is_of_module(object, module))
}

pub fn raw_btf(id: u32) -> Result<Vec<u8>, Errno> {
    let object = open(id)?;
    let mut bytes = vec![0; describe(&object, &mut [], &mut [])?.btf_size as usize];
    describe(&object, &mut [], &mut bytes)?;
    Ok(bytes)
}

fn open(id: u32) -> Result<OwnedFd, Errno> {
    // SAFETY: the argument is no pointer.
    sys::owned(unsafe { libbpf_sys::bpf_btf_get_fd_by_id(id) })
}

fn id_of(object: &OwnedFd) -> Option<u32> {
    Some(describe(object, &mut [], &mut []).ok()?.id)
}

fn is_of_module(object: &OwnedFd, module: &str) -> bool {
    let mut name = [0; NAME_SIZE];
    describe(object, &mut name, &mut []).is_ok_and(|info| info.kernel_btf != 0)
        && CStr::from_bytes_until_nul(&name).is_ok_and(|name| name.to_bytes() == module.as_bytes())
}

/// Gives the whole size of the types, however much of them fits.
fn describe(object: &OwnedFd, name: &mut [u8], types: &mut [u8]) -> Result<bpf_btf_info, Errno> {
    let mut info = bpf_btf_info {
        // The kernel refuses a pointer without a length.
        name: if name.is_empty() { 0 } else { name.as_mut_ptr() as u64 },
        name_len: name.len() as u32,
        btf: types.as_mut_ptr() as u64,
        btf_size: types.len() as u32,
        ..Default::default()
    };
    let mut size = size_of_val(&info) as u32;
    // SAFETY: `info` is valid for `size`, and both buffers have the lengths that it states.
    let result = unsafe {
        libbpf_sys::bpf_btf_get_info_by_fd(object.as_raw_fd(), &raw mut info, &raw mut size)
    };
    sys::checked(result).map(|_| info)
}
