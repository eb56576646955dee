//! Where in the source an instruction came from. Pure.

use std::sync::Arc;

/// One line of source. All of its text is untrusted, and may hold any character.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct SourceLine {
    /// The full path, as the compiler knew it.
    pub file: Arc<str>,
    pub line: u32,
    /// The demangled name of the function. BTF does not give it.
    pub function: Option<Arc<str>>,
    /// What the line says, without its indentation. It comes from BTF, or from quoting the file.
    pub text: Option<Arc<str>>,
}

/// A line, and then each call into which it was inlined. Never empty.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Frames(pub Vec<SourceLine>);

impl Frames {
    pub fn innermost(&self) -> &SourceLine {
        &self.0[0]
    }
}
