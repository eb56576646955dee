//! Takes the words of an expression off the front of its text.

use anyhow::{Error, Result, anyhow, ensure};

/// No expression that people write is longer, and the limit bounds how deeply it can nest.
const LONGEST: usize = 4096;
const DEEPEST: usize = 64;

pub struct Scanner<'a> {
    pub rest: &'a str,
    depth: usize,
}

impl<'a> Scanner<'a> {
    /// Has `read` take all of `text`.
    pub fn whole<T>(text: &'a str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        ensure!(text.len() <= LONGEST, "it has more than {LONGEST} characters; shorten it");
        let mut scanner = Self { rest: text.trim(), depth: 0 };
        let found = read(&mut scanner)?;
        if scanner.rest.is_empty() { Ok(found) } else { Err(scanner.expected("the end")) }
    }

    /// Takes `symbol`, if that comes next.
    pub fn takes(&mut self, symbol: &str) -> bool {
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    pub fn require(&mut self, symbol: &str) -> Result<()> {
        if self.takes(symbol) { Ok(()) } else { Err(self.expected(symbol)) }
    }

    /// The letters, digits and underscores that come next, without taking them.
    pub fn word(&self) -> &'a str {
        let end = self.rest.find(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    pub fn takes_word(&mut self, word: &str) -> bool {
        self.word().eq_ignore_ascii_case(word) && self.takes(self.word())
    }

    /// Has `read` take a part that lies inside another.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        ensure!(self.depth <= DEEPEST, "it nests more than {DEEPEST} deep; simplify it");
        let found = read(self);
        self.depth -= 1;
        found
    }

    pub fn expected(&self, what: &str) -> Error {
        match self.rest {
            "" => anyhow!("{what} is missing at its end"),
            rest => {
                anyhow!("{what} is expected at {:?}", rest.chars().take(24).collect::<String>())
            }
        }
    }
}
