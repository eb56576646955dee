//! Tells the cold part of a function by its name.

use super::Text;
use crate::base::{
    Address,
    demangle::{LinkerName, Piece},
};

pub fn is_named_cold(text: &impl Text, address: Address) -> bool {
    text.name(address)
        .is_some_and(|name| LinkerName::of(name, text.is_go(address)).piece == Piece::Cold)
}
