//! What `doctor` found, as text and as JSON.

mod json;
#[cfg(test)]
mod tests;
mod text;

pub use json::render as json;
pub use text::render as text;
