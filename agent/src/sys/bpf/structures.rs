//! The layouts of the kernel's structures, from its BTF.

use libbpf_rs::{
    Btf,
    btf::{
        BtfType, HasSize, ReferencesType,
        types::{Composite, Func, MemberAttr, Ptr, Struct},
    },
};

/// The types of the running kernel, without those of its modules.
pub struct Vmlinux(Btf<'static>);

#[derive(Clone, Copy)]
pub struct KernelType<'a> {
    all: &'a Vmlinux,
    own: BtfType<'a>,
}

impl Vmlinux {
    /// `None` if the kernel has no BTF.
    pub fn open() -> Option<Self> {
        Btf::from_vmlinux().ok().map(Self)
    }

    /// Finds a struct by name, with a linear search of all types.
    pub fn structure(&self, name: &str) -> Option<KernelType<'_>> {
        let mut structures = self.0.type_by_kind::<Struct>();
        let found = structures.find(|it| it.name().is_some_and(|it| it == name))?;
        Some(KernelType { all: self, own: *found })
    }

    /// The type id of the function of this name.
    pub fn function(&self, name: &str) -> Option<u32> {
        Some(self.0.type_by_name::<Func>(name)?.type_id().into())
    }
}

impl KernelType<'_> {
    /// A member's offset in bytes, and its type. Looks inside unnamed members too.
    pub fn member(self, name: &str) -> Option<(u64, Self)> {
        Composite::try_from(self.own).ok()?.iter().find_map(|member| {
            let MemberAttr::Normal { offset } = member.attr else { return None };
            let own = self.all.0.type_by_id::<BtfType>(member.ty)?.skip_mods_and_typedefs();
            let kind = Self { own, ..self };
            let (within, kind) = match member.name.filter(|own| !own.is_empty()) {
                Some(own) => (own == name).then_some((0, kind))?,
                None => kind.member(name)?,
            };
            Some((u64::from(offset) / 8 + within, kind))
        })
    }

    /// The type that a pointer points to.
    pub fn pointee(self) -> Option<Self> {
        let own = Ptr::try_from(self.own).ok()?.referenced_type().skip_mods_and_typedefs();
        Some(Self { own, ..self })
    }

    /// The size of a struct or union, in bytes.
    pub fn size(self) -> Option<u64> {
        Some(Composite::try_from(self.own).ok()?.size() as u64)
    }
}
