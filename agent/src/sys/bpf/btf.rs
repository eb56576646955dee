//! Reads the BTF of the kernel and its modules, which identifies fentry targets, and of programs.

#![expect(unsafe_code, reason = "libbpf-rs can neither read a module's BTF nor open it")]

use std::{
    cell::{OnceCell, RefCell},
    ffi::{CStr, CString},
    os::fd::{AsRawFd, OwnedFd},
    ptr::{self, NonNull},
    slice,
    sync::{Arc, LazyLock},
};

use hashbrown::HashMap;
use libbpf_rs::libbpf_sys::{
    self, BTF_INT_SIGNED, BTF_KIND_ARRAY, BTF_KIND_CONST, BTF_KIND_ENUM, BTF_KIND_ENUM64,
    BTF_KIND_FLOAT, BTF_KIND_FUNC, BTF_KIND_FUNC_PROTO, BTF_KIND_FWD, BTF_KIND_INT, BTF_KIND_PTR,
    BTF_KIND_RESTRICT, BTF_KIND_STRUCT, BTF_KIND_TYPE_TAG, BTF_KIND_TYPEDEF, BTF_KIND_UNION,
    BTF_KIND_VOLATILE, bpf_btf_info, btf_member, btf_param, btf_type,
};
use nix::errno::Errno;

use super::calls::{checked, ids_after, owned};
use crate::base::types::{IntegerType, Prototype, TypeId, TypeKind, TypeMember, TypeSource};

/// The kernel's `MODULE_NAME_LEN`, rounded up.
const NAME_SIZE: usize = 64;

#[derive(Clone, Debug)]
pub struct BtfFunction {
    /// The module's BTF object, or `None` for vmlinux.
    pub object: Option<Arc<OwnedFd>>,
    pub type_id: u32,
    pub arguments: u32,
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
    /// The modules looked up so far. They point into `vmlinux`, and so are dropped before it.
    modules: RefCell<HashMap<String, Option<ModuleBtf>>>,
    vmlinux: Types,
}

struct ModuleBtf {
    types: Types,
    /// The module's BTF object. Opening it takes more privilege than reading the types.
    object: OnceCell<Option<Arc<OwnedFd>>>,
}

impl KernelBtf {
    /// Returns `None` for a kernel without BTF.
    pub fn of_host() -> Option<Self> {
        // SAFETY: there is no base.
        let vmlinux = unsafe { Types::read("vmlinux", None) }?;
        Some(Self { modules: RefCell::default(), vmlinux })
    }

    pub fn function(&self, module: Option<&str>, name: &str) -> Option<BtfFunction> {
        let Some(module) = module else {
            let type_id = self.vmlinux.function(name)?;
            return Some(BtfFunction {
                object: None,
                type_id,
                arguments: self.vmlinux.arguments(type_id)?,
            });
        };
        self.with_module(module, |ModuleBtf { types, object }| {
            // A module's types are numbered after the kernel's, and the search covers both.
            let type_id = types.function(name).filter(|&id| id >= self.vmlinux.count())?;
            let object = object.get_or_init(|| open_module(module).map(Arc::new)).clone()?;
            Some(BtfFunction {
                object: Some(object),
                type_id,
                arguments: types.arguments(type_id)?,
            })
        })?
    }

    /// Finds the functions of a module, or of vmlinux, that take one of the `structures` or a
    /// pointer to it. Each name maps to the value of the first such structure that it takes.
    pub fn functions_taking<T: Copy>(
        &self,
        module: Option<&str>,
        structures: &HashMap<&str, T>,
    ) -> HashMap<String, T> {
        let Some(module) = module else { return self.vmlinux.functions_taking(1, structures) };
        self.with_module(module, |it| it.types.functions_taking(self.vmlinux.count(), structures))
            .unwrap_or_default()
    }

    /// Gives `work` a function's prototype, and the types that it refers to.
    pub fn with_prototype<T>(
        &self,
        module: Option<&str>,
        name: &str,
        work: impl FnOnce(&dyn TypeSource, Prototype) -> T,
    ) -> Option<T> {
        let work = |types: &Types| Some(work(types, types.prototype(name)?));
        match module {
            Some(module) => self.with_module(module, |it| work(&it.types))?,
            None => work(&self.vmlinux),
        }
    }

    /// The kernel's own types, and the struct of this name among them.
    pub fn structure(&self, name: &str) -> Option<(&dyn TypeSource, TypeId)> {
        Some((&self.vmlinux, TypeId(self.vmlinux.find(name, BTF_KIND_STRUCT)?.into())))
    }

    fn with_module<T>(&self, name: &str, work: impl FnOnce(&ModuleBtf) -> T) -> Option<T> {
        let mut modules = self.modules.borrow_mut();
        let module = modules.entry_ref(name).or_insert_with(|| {
            // SAFETY: the result stays in `self.modules`, which `self.vmlinux` outlives.
            let types = unsafe { Types::read(name, Some(&self.vmlinux)) }?;
            Some(ModuleBtf { types, object: OnceCell::new() })
        });
        module.as_ref().map(work)
    }
}

struct Types(NonNull<libbpf_sys::btf>);

struct BtfType<'a> {
    kind: u32,
    name_offset: u32,
    /// What a pointer, qualifier or typedef leads to, or a function's prototype.
    refers_to: u32,
    /// Empty unless the type is a function prototype.
    parameters: &'a [btf_param],
    /// Empty unless it is a struct or a union.
    members: &'a [btf_member],
    /// BTF's `kind_flag`, and the word that follows an integer's type.
    flag: bool,
    encoding: u32,
}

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
        self.find(name, BTF_KIND_FUNC)
    }

    fn prototype(&self, name: &str) -> Option<Prototype> {
        let prototype = self.get(self.get(self.function(name)?)?.refers_to)?;
        let types = prototype.parameters.iter().map(|it| unless_void(it.type_));
        Some(Prototype {
            is_variadic: types.clone().any(|it| it.is_none()),
            parameters: types.flatten().collect(),
            result: unless_void(prototype.refers_to),
        })
    }

    fn find(&self, name: &str, kind: u32) -> Option<u32> {
        let name = CString::new(name).ok()?;
        // SAFETY: the types are alive, and the name is a C string.
        let id =
            unsafe { libbpf_sys::btf__find_by_name_kind(self.0.as_ptr(), name.as_ptr(), kind) };
        u32::try_from(id).ok().filter(|&id| id != 0)
    }

    fn arguments(&self, function: u32) -> Option<u32> {
        Some(self.get(self.get(function)?.refers_to)?.parameters.len() as u32)
    }

    fn functions_taking<T: Copy>(
        &self,
        first_id: u32,
        structures: &HashMap<&str, T>,
    ) -> HashMap<String, T> {
        // Most parameters have one of a few thousand types.
        let mut known = vec![None; self.count() as usize];
        let mut value_of = |parameter: &btf_param| {
            *known.get_mut(parameter.type_ as usize)?.get_or_insert_with(|| {
                structures.get(self.structure_behind(parameter.type_)?).copied()
            })
        };
        let types = (first_id..self.count()).filter_map(|id| self.get(id));
        let found = types.filter(|it| it.kind == BTF_KIND_FUNC).filter_map(|function| {
            let value = self.get(function.refers_to)?.parameters.iter().find_map(&mut value_of)?;
            Some((self.name(function.name_offset)?.to_owned(), value))
        });
        found.collect()
    }

    /// The name of the struct that type `id` leads to, through pointers, qualifiers and typedefs.
    fn structure_behind(&self, id: u32) -> Option<&str> {
        let found = self.get(id)?;
        match found.kind {
            BTF_KIND_STRUCT | BTF_KIND_FWD => self.name(found.name_offset),
            BTF_KIND_PTR | BTF_KIND_CONST | BTF_KIND_VOLATILE | BTF_KIND_RESTRICT
            | BTF_KIND_TYPEDEF | BTF_KIND_TYPE_TAG => self.structure_behind(found.refers_to),
            _ => None,
        }
    }

    fn get(&self, id: u32) -> Option<BtfType<'_>> {
        // SAFETY: libbpf gives null or a type that lives as long as `self`. It has checked that a
        // prototype is followed by as many parameters as it says, and so on. The union holds only numbers.
        unsafe {
            let raw = libbpf_sys::btf__type_by_id(self.0.as_ptr(), id);
            let &btf_type { name_off, info, __bindgen_anon_1: size_or_type } = raw.as_ref()?;
            let kind = info >> 24 & 0x1f;
            let count =
                |kinds: &[u32]| if kinds.contains(&kind) { info as u16 as usize } else { 0 };
            let rest = raw.add(1);
            Some(BtfType {
                kind,
                name_offset: name_off,
                refers_to: size_or_type.type_,
                parameters: slice::from_raw_parts(rest.cast(), count(&[BTF_KIND_FUNC_PROTO])),
                members: slice::from_raw_parts(
                    rest.cast(),
                    count(&[BTF_KIND_STRUCT, BTF_KIND_UNION]),
                ),
                flag: info >> 31 != 0,
                encoding: if kind == BTF_KIND_INT { *rest.cast() } else { 0 },
            })
        }
    }

    fn name(&self, offset: u32) -> Option<&str> {
        // SAFETY: libbpf gives null or a C string that lives as long as `self`.
        unsafe {
            let name = libbpf_sys::btf__name_by_offset(self.0.as_ptr(), offset);
            (!name.is_null()).then(|| CStr::from_ptr(name))?.to_str().ok()
        }
    }

    fn count(&self) -> u32 {
        // SAFETY: the types are alive.
        unsafe { libbpf_sys::btf__type_cnt(self.0.as_ptr()) }
    }
}

fn unless_void(id: u32) -> Option<TypeId> {
    (id != 0).then_some(TypeId(id.into()))
}

impl TypeSource for Types {
    fn kind(&self, id: TypeId) -> TypeKind {
        let Some(found) = self.get(id.0 as u32) else { return TypeKind::Other };
        // For a type that refers to none, the same field has the size.
        let integer =
            |is_signed| TypeKind::Integer(IntegerType { bits: 8 * found.refers_to, is_signed });
        match found.kind {
            BTF_KIND_INT => integer(found.encoding >> 24 & BTF_INT_SIGNED != 0),
            BTF_KIND_ENUM | BTF_KIND_ENUM64 => integer(found.flag),
            BTF_KIND_PTR => TypeKind::Pointer(unless_void(found.refers_to)),
            BTF_KIND_STRUCT | BTF_KIND_UNION => TypeKind::Composite(id),
            BTF_KIND_ARRAY => TypeKind::Array,
            BTF_KIND_FLOAT => TypeKind::Float,
            BTF_KIND_CONST | BTF_KIND_VOLATILE | BTF_KIND_RESTRICT | BTF_KIND_TYPEDEF
            | BTF_KIND_TYPE_TAG => self.kind(TypeId(found.refers_to.into())),
            _ => TypeKind::Other,
        }
    }

    fn members(&self, composite: TypeId) -> Vec<TypeMember> {
        let Some(found) = self.get(composite.0 as u32) else { return Vec::new() };
        let member = |it: &btf_member| {
            let bits = if found.flag { it.offset >> 24 } else { 0 };
            TypeMember {
                name: self.name(it.name_off).filter(|name| !name.is_empty()).map(str::to_owned),
                bit_offset: (it.offset - (bits << 24)).into(),
                bits: (bits != 0).then_some(bits),
                of: TypeId(it.type_.into()),
            }
        };
        found.members.iter().map(member).collect()
    }
}

impl Drop for Types {
    fn drop(&mut self) {
        // SAFETY: libbpf allocated the types, and this is their only owner.
        unsafe { libbpf_sys::btf__free(self.0.as_ptr()) }
    }
}

fn open_module(module: &str) -> Option<OwnedFd> {
    let ids = ids_after(0, libbpf_sys::bpf_btf_get_next_id).ok()?;
    ids.into_iter().flat_map(open).find(|object| is_of_module(object, module))
}

pub fn raw_btf(id: u32) -> Result<Vec<u8>, Errno> {
    bytes_of(&open(id)?)
}

/// The names of the types with these ids, in a BTF object that the agent holds.
pub(super) fn type_names(object: &OwnedFd, ids: &[u32]) -> Result<Vec<String>, Errno> {
    let bytes = bytes_of(object)?;
    // SAFETY: libbpf copies as many bytes as there are.
    let types = unsafe { libbpf_sys::btf__new(bytes.as_ptr().cast(), bytes.len() as u32) };
    let types = NonNull::new(types).map(Types).ok_or_else(Errno::last)?;
    let name = |&id| Some(types.name(types.get(id)?.name_offset)?.to_owned());
    ids.iter().map(name).collect::<Option<_>>().ok_or(Errno::EINVAL)
}

fn bytes_of(object: &OwnedFd) -> Result<Vec<u8>, Errno> {
    let mut bytes = vec![0; describe(object, &mut [], &mut [])?.btf_size as usize];
    describe(object, &mut [], &mut bytes)?;
    Ok(bytes)
}

fn open(id: u32) -> Result<OwnedFd, Errno> {
    // SAFETY: the argument is no pointer.
    owned(unsafe { libbpf_sys::bpf_btf_get_fd_by_id(id) })
}

fn id_of(object: &OwnedFd) -> Option<u32> {
    Some(describe(object, &mut [], &mut []).ok()?.id)
}

fn is_of_module(object: &OwnedFd, module: &str) -> bool {
    let mut name = [0; NAME_SIZE];
    describe(object, &mut name, &mut []).is_ok_and(|info| info.kernel_btf != 0)
        && CStr::from_bytes_until_nul(&name).is_ok_and(|name| name.to_bytes() == module.as_bytes())
}

/// Queries a BTF object. The returned `btf_size` is the full size, even if `types` is smaller.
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
    checked(result).map(|_| info)
}
