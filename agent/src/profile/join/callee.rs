//! Where a sample fell, in terms that outlive its process.

use crate::{base::Address, symbol::UserPlace};

/// A place in code that a target has called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Callee {
    Kernel(Address),
    User(UserPlace),
}
