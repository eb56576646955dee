//! Follows a value's fields through its types, and says what the probes must load. Pure.

use agent_common::threads::Fetch;
use anyhow::{Context, Result, bail, ensure};

use super::value::{CallValue, ValueForm};
use crate::base::types::{IntegerType, TypeId, TypeKind, TypeMember, TypeSource};

const WORD: IntegerType = IntegerType { bits: u64::BITS, is_signed: false };
/// Unnamed members that nest deeper than this suggest a cycle.
const DEEPEST: usize = 8;

/// `root` is the type in the value's register. Without one, the whole register is a signed number.
pub fn fetch_of(value: &CallValue, root: Option<(&dyn TypeSource, TypeKind)>) -> Result<Fetch> {
    let mut fetch = Fetch { last_bytes: size_of::<u64>() as u32, ..Fetch::default() };
    let mut kind = root.map(|(_, kind)| kind);
    // Where the member is in memory, from the pointer that was loaded last. `None` in a register.
    let (mut bit_offset, mut field_bits) = (None::<u64>, None);
    for step in &value.path {
        let name = step.trim_start_matches(['-', '>', '.']);
        let (types, _) = root.context(
            "its type is unknown; fields need the kernel's BTF, or the DWARF of C, C++ or Rust",
        )?;
        if let Some(TypeKind::Pointer(pointee)) = kind {
            bit_offset.replace(0).map_or(Ok(()), |at| load(&mut fetch, at))?;
            kind = pointee.map(|id| types.kind(id));
        }
        let (Some(TypeKind::Composite(id)), Some(base)) = (kind, bit_offset) else {
            bail!("what comes before {name} is no struct, and no pointer to one");
        };
        let members = flattened(types, id, DEEPEST);
        let member =
            members.iter().find(|it| it.name.as_deref() == Some(name)).with_context(|| {
                let mut names: Vec<_> =
                    members.iter().filter_map(|it| it.name.as_deref()).collect();
                names.sort_by_key(|known| strsim::levenshtein(known, name));
                format!(
                    "there is no field {name}; the nearest are {}",
                    names[..names.len().min(5)].join(", ")
                )
            })?;
        (kind, field_bits) = (Some(types.kind(member.of)), member.bits);
        bit_offset = Some(base.saturating_add(member.bit_offset));
    }
    if value.form == ValueForm::String {
        fetch.is_string = 1;
        match (kind, bit_offset) {
            (Some(TypeKind::Array), Some(at)) => fetch.string_offset = bytes(at)?,
            (
                Some(TypeKind::Pointer(_) | TypeKind::Integer(IntegerType { bits: 64, .. })) | None,
                at,
            ) => {
                at.map_or(Ok(()), |at| load(&mut fetch, at))?;
            }
            _ => bail!("it is no pointer and no array; leave out str()"),
        }
        return Ok(fetch);
    }
    let declared = match kind {
        Some(TypeKind::Integer(integer)) => {
            IntegerType { bits: field_bits.unwrap_or(integer.bits), ..integer }
        }
        Some(TypeKind::Pointer(_)) => WORD,
        None => IntegerType { is_signed: true, ..WORD },
        Some(TypeKind::Array) => bail!("it is an array; write str({value}) if that holds text"),
        Some(TypeKind::Composite(_)) => bail!("it is a struct; name one of its fields"),
        Some(TypeKind::Float | TypeKind::Other) => bail!("it is no whole number"),
    };
    let below = bit_offset.map_or(0, |at| (at % 8) as u32);
    ensure!(declared.bits > 0 && declared.bits <= u64::BITS - below, "it does not fit in 64 bits");
    if let Some(at) = bit_offset {
        load(&mut fetch, at)?;
        fetch.last_bytes = (below + declared.bits).div_ceil(8);
    }
    // The bits above a narrower type are undefined, so no cast can widen it.
    let read = value.cast.filter(|cast| cast.bits <= declared.bits).unwrap_or(declared);
    (fetch.left, fetch.right) = (u64::BITS - below - read.bits, u64::BITS - read.bits);
    (fetch.is_signed, fetch.is_log2) =
        (read.is_signed.into(), (value.form == ValueForm::Log2).into());
    Ok(fetch)
}

fn load(fetch: &mut Fetch, bit_offset: u64) -> Result<()> {
    let offset = fetch.offsets.get_mut(fetch.loads as usize);
    *offset.with_context(|| format!("it takes more than {} loads", Fetch::MAX_LOADS))? =
        bytes(bit_offset)?;
    fetch.loads += 1;
    Ok(())
}

fn bytes(bit_offset: u64) -> Result<u32> {
    u32::try_from(bit_offset / 8).ok().context("the field lies more than 4 GiB into its struct")
}

/// A composite's named members, and then those of its unnamed ones.
fn flattened(types: &dyn TypeSource, composite: TypeId, depth: usize) -> Vec<TypeMember> {
    let (mut named, unnamed): (Vec<_>, Vec<_>) =
        types.members(composite).into_iter().partition(|it| it.name.is_some());
    for outer in unnamed.into_iter().filter(|_| depth > 0) {
        if let TypeKind::Composite(id) = types.kind(outer.of) {
            let shift = |it: TypeMember| TypeMember {
                bit_offset: it.bit_offset.saturating_add(outer.bit_offset),
                ..it
            };
            named.extend(flattened(types, id, depth - 1).into_iter().map(shift));
        }
    }
    named
}
