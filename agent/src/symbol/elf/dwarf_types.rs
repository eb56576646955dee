//! The prototypes of functions, and the types behind them, according to DWARF.

use std::iter;

use gimli::{AttributeValue, DebugInfoOffset, DwAt, DwTag, UnitHeader, UnitRef};

use super::{
    dwarf_file::{Dwarf, DwarfFile, DwarfSlice},
    file::ElfFile,
};
use crate::base::{
    Address,
    types::{IntegerType, Prototype, TypeId, TypeKind, TypeMember, TypeSource},
};

/// A longer chain of typedefs or origins suggests a cycle.
const MAX_LINKS: usize = 32;
/// In a [`TypeId`], this marks an offset in the dwz supplement.
const IN_SUPPLEMENT: u64 = 1 << 63;

type Die<'a> = gimli::DebuggingInformationEntry<DwarfSlice<'a>>;

self_cell::self_cell!(
    pub struct DwarfTypes {
        owner: DwarfFile,
        #[not_covariant]
        dependent: TypeUnits,
    }
);

struct TypeUnits<'a> {
    dwarf: Dwarf<'a>,
    /// In ascending order.
    headers: Vec<(TypeId, UnitHeader<DwarfSlice<'a>>)>,
}

/// An entry, with the unit that it is in.
#[derive(Clone, Copy)]
struct DieView<'u, 'a> {
    start: TypeId,
    unit: UnitRef<'u, DwarfSlice<'a>>,
    die: &'u Die<'a>,
}

impl DwarfTypes {
    pub(super) fn read(file: &ElfFile) -> Option<Self> {
        let types = Self::try_new(DwarfFile::of(file).ok()?, |owner| {
            let (dwarf, mut headers) = (owner.read(|_, _| Some(())).or(Err(()))?, Vec::new());
            for (mark, part) in [(0, Some(&dwarf)), (IN_SUPPLEMENT, dwarf.sup())] {
                let mut units = part.map(Dwarf::units);
                while let Some(header) = units.as_mut().and_then(|it| it.next().ok()?) {
                    headers.push((TypeId(mark | header.offset().0 as u64), header));
                }
            }
            Ok::<_, ()>(TypeUnits { dwarf, headers })
        });
        types.ok()
    }

    /// Gives `work` the prototype of the function at `start`, and the types that it refers to.
    pub fn with_prototype<T>(
        &self,
        start: Address,
        work: impl FnOnce(&dyn TypeSource, Prototype) -> T,
    ) -> Option<T> {
        self.with_dependent(|_, units| Some(work(units, units.prototype(start)?)))
    }
}

impl<'a> TypeUnits<'a> {
    fn with_unit<T>(
        &self,
        index: usize,
        work: impl FnOnce(TypeId, UnitRef<'_, DwarfSlice<'a>>) -> Option<T>,
    ) -> Option<T> {
        let &(start, header) = self.headers.get(index)?;
        let dwarf = if start.0 & IN_SUPPLEMENT == 0 { &self.dwarf } else { self.dwarf.sup()? };
        work(start, dwarf.unit(header).ok()?.unit_ref(dwarf))
    }

    fn with_die<T>(
        &self,
        id: TypeId,
        work: impl FnOnce(DieView<'_, 'a>) -> Option<T>,
    ) -> Option<T> {
        let index = self.headers.partition_point(|(start, _)| start.0 <= id.0).checked_sub(1)?;
        self.with_unit(index, |start, unit| {
            let die = unit.entry(gimli::UnitOffset((id.0 - start.0) as usize)).ok()?;
            work(DieView { start, unit, die: &die })
        })
    }

    /// The first entry that is `wanted`, in the units that are `searched`.
    fn find(
        &self,
        searched: impl Fn(UnitRef<'_, DwarfSlice<'a>>) -> bool,
        wanted: impl Fn(DieView<'_, 'a>) -> bool,
    ) -> Option<TypeId> {
        (0..self.headers.len()).find_map(|index| {
            self.with_unit(index, |start, unit| {
                let mut entries = searched(unit).then(|| unit.entries())?;
                loop {
                    let die = entries.next_dfs().ok()??;
                    if wanted(DieView { start, unit, die }) {
                        return Some(TypeId(start.0 + die.offset().0 as u64));
                    }
                }
            })
        })
    }

    fn prototype(&self, Address(start): Address) -> Option<Prototype> {
        let any = |ranges: gimli::Result<gimli::RangeIter<_>>,
                   is: &dyn Fn(gimli::Range) -> bool| {
            ranges.is_ok_and(|mut all| iter::from_fn(|| all.next().ok()?).any(is))
        };
        let function = self.find(
            |unit| any(unit.unit_ranges(), &|it| (it.begin..it.end).contains(&start)),
            |it| {
                it.die.tag() == gimli::DW_TAG_subprogram
                    && any(it.unit.die_ranges(it.die), &|range| range.begin == start)
            },
        )?;
        // A copy's own entry may lack parameters, or have them in another order.
        let origin = |&id: &TypeId| self.with_die(id, |it| it.link(gimli::DW_AT_abstract_origin));
        let function = iter::successors(Some(function), origin).take(MAX_LINKS).last()?;
        let declaration = self.with_die(function, |it| it.link(gimli::DW_AT_specification));
        let type_of = |id| self.with_die(id, |it| it.link(gimli::DW_AT_type));
        let children = self.with_die(function, |function| {
            // Other languages pass an argument in several registers, or pack several.
            let language =
                function.unit.entries().next_dfs().ok()??.attr_value(gimli::DW_AT_language);
            let unlike_c = [gimli::DW_LANG_Go, gimli::DW_LANG_Swift].map(AttributeValue::Language);
            language.is_none_or(|it| !unlike_c.contains(&it)).then_some(())?;
            function.children(|it| Some((it.die.tag(), it.link(gimli::DW_AT_type))))
        })?;
        let tagged = |tag: DwTag| children.iter().filter(move |it| it.0 == tag).map(|it| it.1);
        Some(Prototype {
            parameters: tagged(gimli::DW_TAG_formal_parameter).collect::<Option<_>>()?,
            is_variadic: tagged(gimli::DW_TAG_unspecified_parameters).next().is_some(),
            result: type_of(function).or_else(|| type_of(declaration?)),
        })
    }

    /// The definition of a struct that one unit only declares.
    fn definition(&self, id: TypeId) -> Option<TypeId> {
        let is_declaration =
            |it: DieView<'_, 'a>| it.die.attr_value(gimli::DW_AT_declaration).is_some();
        let declared =
            self.with_die(id, |it| is_declaration(it).then(|| (it.die.tag(), it.name())));
        let Some((tag, name)) = declared else { return Some(id) };
        self.find(|_| true, |it| it.die.tag() == tag && !is_declaration(it) && it.name() == name)
    }
}

impl<'a> DieView<'_, 'a> {
    fn link(self, attribute: DwAt) -> Option<TypeId> {
        Some(TypeId(match self.die.attr_value(attribute)? {
            AttributeValue::UnitRef(offset) => self.start.0.checked_add(offset.0 as u64)?,
            AttributeValue::DebugInfoRef(DebugInfoOffset(at)) => {
                self.start.0 & IN_SUPPLEMENT | at as u64
            }
            AttributeValue::DebugInfoRefSup(DebugInfoOffset(at)) => IN_SUPPLEMENT | at as u64,
            _ => return None,
        }))
    }

    fn number(self, attribute: DwAt) -> Option<u64> {
        self.die.attr_value(attribute)?.udata_value()
    }

    fn name(self) -> Option<String> {
        let name = self.unit.attr_string(self.die.attr_value(gimli::DW_AT_name)?).ok()?;
        Some(name.to_string_lossy().into_owned())
    }

    fn children<T>(self, read: impl Fn(DieView<'_, 'a>) -> Option<T>) -> Option<Vec<T>> {
        let (mut tree, mut found) =
            (self.unit.entries_tree(Some(self.die.offset())).ok()?, Vec::new());
        let mut children = tree.root().ok()?.children();
        while let Some(child) = children.next().ok()? {
            found.extend(read(DieView { die: child.entry(), ..self }));
        }
        Some(found)
    }

    /// The entry's own kind, or else the type that it stands for.
    fn kind(self, id: TypeId) -> Option<Result<TypeKind, TypeId>> {
        let behind = self.link(gimli::DW_AT_type);
        let integer = |is_signed| {
            let bits = u32::try_from(self.number(gimli::DW_AT_byte_size)?).ok()?.checked_mul(8)?;
            Some(TypeKind::Integer(IntegerType { bits, is_signed }))
        };
        Some(Ok(match self.die.tag() {
            gimli::DW_TAG_base_type => match self.die.attr_value(gimli::DW_AT_encoding)? {
                AttributeValue::Encoding(gimli::DW_ATE_float) => TypeKind::Float,
                AttributeValue::Encoding(gimli::DW_ATE_complex_float) => TypeKind::Other,
                AttributeValue::Encoding(gimli::DW_ATE_signed | gimli::DW_ATE_signed_char) => {
                    integer(true)?
                }
                _ => integer(false)?,
            },
            gimli::DW_TAG_pointer_type
            | gimli::DW_TAG_reference_type
            | gimli::DW_TAG_rvalue_reference_type => TypeKind::Pointer(behind),
            gimli::DW_TAG_structure_type | gimli::DW_TAG_union_type | gimli::DW_TAG_class_type => {
                TypeKind::Composite(id)
            }
            gimli::DW_TAG_array_type => TypeKind::Array,
            gimli::DW_TAG_enumeration_type if behind.is_none() => integer(true)?,
            gimli::DW_TAG_enumeration_type
            | gimli::DW_TAG_typedef
            | gimli::DW_TAG_const_type
            | gimli::DW_TAG_volatile_type
            | gimli::DW_TAG_restrict_type
            | gimli::DW_TAG_atomic_type => {
                return behind.map(Err);
            }
            _ => TypeKind::Other,
        }))
    }

    fn member(self) -> Option<TypeMember> {
        [gimli::DW_TAG_member, gimli::DW_TAG_inheritance].contains(&self.die.tag()).then_some(())?;
        // A static member is declared here, and is not in the object.
        self.die.attr_value(gimli::DW_AT_declaration).is_none().then_some(())?;
        let bytes = match self.die.attr_value(gimli::DW_AT_data_member_location) {
            Some(place) => place.udata_value()?,
            None => 0,
        };
        let bits = self.number(gimli::DW_AT_bit_size);
        // Before DWARF 5, a bit-field is counted from the top of its storage.
        let within = match self.number(gimli::DW_AT_bit_offset) {
            Some(top) => self
                .number(gimli::DW_AT_byte_size)?
                .checked_mul(8)?
                .checked_sub(top.checked_add(bits?)?)?,
            None => self.number(gimli::DW_AT_data_bit_offset).unwrap_or(0),
        };
        Some(TypeMember {
            name: self.name(),
            bit_offset: bytes.checked_mul(8)?.checked_add(within)?,
            bits: bits.map(u32::try_from).transpose().ok()?,
            of: self.link(gimli::DW_AT_type)?,
        })
    }
}

impl TypeSource for TypeUnits<'_> {
    fn kind(&self, mut id: TypeId) -> TypeKind {
        for _ in 0..MAX_LINKS {
            match self.with_die(id, |it| it.kind(id)) {
                Some(Ok(kind)) => return kind,
                Some(Err(behind)) => id = behind,
                None => break,
            }
        }
        TypeKind::Other
    }

    #[expect(
        clippy::redundant_closure_for_method_calls,
        reason = "the method has one lifetime fixed"
    )]
    fn members(&self, composite: TypeId) -> Vec<TypeMember> {
        let of = |id| self.with_die(id, |it| it.children(|child| child.member()));
        self.definition(composite).and_then(of).unwrap_or_default()
    }
}
