//! Where in the source an instruction came from. Pure.

use std::{fmt, sync::Arc};

/// All of its text is from outside, and may hold any character.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SourceLine {
    /// The full path, as the compiler knew it.
    pub file: Arc<str>,
    pub line: u32,
    /// Demangled. BTF does not tell it.
    pub function: Option<Arc<str>>,
    /// What the line says, without its indentation. Only BTF tells it.
    pub text: Option<Arc<str>>,
}

/// A line, and then each call into which it was inlined. Never empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frames(pub Vec<SourceLine>);

impl Frames {
    pub fn innermost(&self) -> &SourceLine {
        &self.0[0]
    }
}

/// `walk.c:42`
impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.file.rsplit_once('/').map_or(&*self.file, |(_, name)| name);
        write!(f, "{name}:{}", self.line)
    }
}

/// `list.h:7 < walk.c:42`
impl fmt::Display for Frames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.innermost())?;
        self.0[1..].iter().try_for_each(|caller| write!(f, " < {caller}"))
    }
}
