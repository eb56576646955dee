//! Makes the labels of kernel and user functions.

use super::{KernelFunction, UserFunction};
use crate::{
    base::Address,
    model::{Label, TargetOwner},
};

impl Label {
    pub(super) fn of_kernel(function: &KernelFunction) -> Self {
        let owner = function.module.clone().map_or(TargetOwner::Kernel, TargetOwner::Module);
        let name = match function.code.as_ref().filter(|_| function.is_duplicate) {
            Some(code) => with_address(&function.name, code.start),
            None => function.name.clone(),
        };
        Self { name, ..Self::new(&function.name, owner) }
    }

    pub(super) fn of_user(function: &UserFunction) -> Self {
        let owner = TargetOwner::File(function.file_name.clone());
        Self { name: function.name.clone(), ..Self::new(&function.shared_name, owner) }
    }
}

/// Formats `NAME@0xADDRESS`, which tells apart functions of one name. `-k` and `-u` accept it.
pub(super) fn with_address(name: &str, address: Address) -> String {
    format!("{name}@{:#x}", address.0)
}
