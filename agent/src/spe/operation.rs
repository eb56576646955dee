//! What a sampled operation was.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Other {
        unit: ExecutionUnit,
        floating_point: bool,
    },
    /// An atomic that returns a value counts as a load.
    Load(Access),
    Store(Access),
    Branch {
        conditional: bool,
        indirect: bool,
        guarded_stack: bool,
        role: BranchRole,
    },
    Reserved {
        class: u8,
        payload: u8,
    },
}

/// What executed an operation that neither touches memory nor branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExecutionUnit {
    General { conditional: bool, simd: bool },
    Sve(Vector),
    Sme { bits: u32 },
    Reserved(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    GeneralRegisters,
    SimdRegisters,
    UnspecifiedRegisters,
    AllocationTags,
    MemoryCopy,
    MemorySet,
    /// A system register that nested virtualisation keeps in memory.
    SystemRegister,
    Ordered {
        atomic: bool,
        exclusive: bool,
        acquire_release: bool,
    },
    Vector {
        vector: Vector,
        gather_scatter: bool,
    },
    GuardedStack {
        common: bool,
    },
    Reserved(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector {
    pub bits: u16,
    pub predicated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BranchRole {
    NotReported,
    Call,
    Return,
    Jump,
}

impl Operation {
    /// The result of [`Self::decode`] for each payload. A look-up has no branch to mispredict.
    pub(super) fn table(class: u8) -> &'static [Option<Self>; 256] {
        static ALL: [[Option<Operation>; 256]; 4] = {
            let (mut all, mut code) = ([[None; _]; _], 0);
            while code < 4 * 256 {
                all[code / 256][code % 256] =
                    Some(Operation::decode((code / 256) as u8, code as u8));
                code += 1;
            }
            all
        };
        &ALL[usize::from(class)]
    }

    pub(super) const fn decode(class: u8, payload: u8) -> Self {
        match class {
            0 => Self::Other { unit: unit(payload), floating_point: bit(payload, 1) },
            1 if bit(payload, 0) => Self::Store(access(payload)),
            1 => Self::Load(access(payload)),
            2 => Self::Branch {
                conditional: bit(payload, 0),
                indirect: bit(payload, 1),
                guarded_stack: bit(payload, 2),
                role: match payload >> 3 & 3 {
                    0 => BranchRole::NotReported,
                    1 => BranchRole::Call,
                    2 => BranchRole::Return,
                    _ => BranchRole::Jump,
                },
            },
            _ => Self::Reserved { class, payload },
        }
    }
}

const fn unit(payload: u8) -> ExecutionUnit {
    match payload & 0x89 {
        _ if payload < 8 => {
            ExecutionUnit::General { conditional: bit(payload, 0), simd: bit(payload, 2) }
        }
        0x08 => ExecutionUnit::Sve(vector(payload)),
        0x88 => ExecutionUnit::Sme { bits: 128 << ((payload >> 4 & 7) << 1 | payload >> 2 & 1) },
        _ => ExecutionUnit::Reserved(payload),
    }
}

const fn access(payload: u8) -> Access {
    match payload & !1 {
        0x00 => Access::GeneralRegisters,
        0x04 => Access::SimdRegisters,
        0x10 => Access::UnspecifiedRegisters,
        0x14 => Access::AllocationTags,
        0x20 => Access::MemoryCopy,
        0x24 if bit(payload, 0) => Access::MemorySet,
        0x30 => Access::SystemRegister,
        0x40 | 0x44 => Access::GuardedStack { common: bit(payload, 2) },
        subclass if subclass & 0xe2 == 0x02 => Access::Ordered {
            atomic: bit(payload, 2),
            exclusive: bit(payload, 3),
            acquire_release: bit(payload, 4),
        },
        subclass if subclass & 0x0a == 0x08 => {
            Access::Vector { vector: vector(payload), gather_scatter: bit(payload, 7) }
        }
        _ => Access::Reserved(payload),
    }
}

const fn vector(payload: u8) -> Vector {
    Vector { bits: 32 << (payload >> 4 & 7), predicated: bit(payload, 2) }
}

const fn bit(payload: u8, index: u8) -> bool {
    payload >> index & 1 == 1
}
