//! The types of a function's arguments, as BTF and DWARF both describe them.

/// A type within one [`TypeSource`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IntegerType {
    pub bits: u32,
    pub is_signed: bool,
}

/// What a type is, behind its typedefs and qualifiers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeKind {
    /// Enums and booleans too.
    Integer(IntegerType),
    /// `None` if it points to `void`.
    Pointer(Option<TypeId>),
    /// A struct, a union or a class.
    Composite(TypeId),
    Array,
    Float,
    Other,
}

pub struct TypeMember {
    /// `None` for an unnamed struct or union, or a base class.
    pub name: Option<String>,
    pub bit_offset: u64,
    /// The width of a bit-field.
    pub bits: Option<u32>,
    pub of: TypeId,
}

pub struct Prototype {
    pub parameters: Vec<TypeId>,
    pub is_variadic: bool,
    pub result: Option<TypeId>,
}

pub trait TypeSource {
    fn kind(&self, id: TypeId) -> TypeKind;
    fn members(&self, composite: TypeId) -> Vec<TypeMember>;
}
