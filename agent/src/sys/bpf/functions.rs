//! The functions of a loaded program, as its BTF names them.

use libbpf_rs::{
    Btf, ReferencesType,
    btf::{BtfType, types::DeclTag},
};
use nix::errno::Errno;

use super::ProgramInfo;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BpfFunction {
    pub name: String,
    /// The function's type id in the program's BTF.
    pub type_id: u32,
    pub is_exception_callback: bool,
}

impl BpfFunction {
    /// A program's functions, the main one first. Empty without BTF.
    pub fn all_of(program: &ProgramInfo) -> Result<Vec<Self>, Errno> {
        let Some(&main) = program.function_types.first() else { return Ok(Vec::new()) };
        // The library's error keeps only a rough kind.
        let btf = Btf::from_prog_id(program.id.0).map_err(|_| Errno::last())?;
        let callback = btf
            .type_by_kind::<DeclTag<'_>>()
            .filter(|tag| u32::from(tag.referenced_type_id()) == main)
            .find_map(|tag| tag.name()?.to_str()?.strip_prefix("exception_callback:"));
        let read = |&type_id: &u32| {
            let name = btf.type_by_id::<BtfType<'_>>(type_id.into()).and_then(|func| func.name());
            // The kernel loads no BTF in which a function lacks its name.
            let name = name.ok_or(Errno::EINVAL)?.display().to_string();
            Ok(Self { is_exception_callback: callback == Some(&name), name, type_id })
        };
        program.function_types.iter().map(read).collect()
    }
}
