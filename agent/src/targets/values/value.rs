//! One value of a call, as it is typed: `pid`, `arg0->len`, `log2(arg2)` or `str(arg1)`.

use agent_common::threads::{ARGUMENTS, COMM_WORDS, STRING_WORDS};
use anyhow::{Result, bail, ensure};

use crate::base::{Scanner, types::IntegerType};

const ORIGINS: [(&str, ValueOrigin); 6] = [
    ("caller", ValueOrigin::Caller),
    ("pid", ValueOrigin::Process),
    ("tid", ValueOrigin::Thread),
    ("comm", ValueOrigin::Comm),
    ("cgroup", ValueOrigin::Cgroup),
    ("retval", ValueOrigin::Result),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueOrigin {
    Caller,
    Process,
    Thread,
    Comm,
    Cgroup,
    Argument(usize),
    Result,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueForm {
    Number,
    Log2,
    String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallValue {
    pub origin: ValueOrigin,
    /// The members that lead on from it, each with its `->` or `.`.
    pub(super) path: Vec<String>,
    pub(super) cast: Option<IntegerType>,
    pub(super) form: ValueForm,
}

impl CallValue {
    pub fn of(origin: ValueOrigin) -> Self {
        Self { origin, path: Vec::new(), cast: None, form: ValueForm::Number }
    }

    pub fn parse(text: &str) -> Result<Self> {
        Scanner::whole(text, Self::scan)
    }

    pub(super) fn scan(text: &mut Scanner<'_>) -> Result<Self> {
        let forms = [("log2", ValueForm::Log2), ("str", ValueForm::String)];
        let form = forms.into_iter().find(|(name, _)| text.takes_word(name)).map(|it| it.1);
        if form.is_some() {
            text.require("(")?;
        }
        let cast = Self::cast_at(text.rest);
        if cast.is_some() {
            text.rest = text.rest.split_once(')').map_or("", |(_, rest)| rest.trim_start());
        }
        let (origin, mut path) = (Self::origin(text)?, Vec::new());
        while let Some(step) = ["->", "."].into_iter().find(|step| text.takes(step)) {
            let member = text.word();
            ensure!(!member.is_empty() && text.takes(member), text.expected("a field's name"));
            path.push(format!("{step}{member}"));
        }
        if form.is_some() {
            text.require(")")?;
        }
        let value = Self { origin, path, cast, form: form.unwrap_or(ValueForm::Number) };
        ensure!(
            value.is_register() || value == Self::of(origin),
            "only an argument and retval take a field, a cast, str() or log2()"
        );
        ensure!(cast.is_none() || value.form != ValueForm::String, "a string takes no cast");
        Ok(value)
    }

    /// The cast that `text` begins with, spelt as in bpftrace or C.
    pub(super) fn cast_at(text: &str) -> Option<IntegerType> {
        let name = text.strip_prefix('(')?.split_once(')')?.0.trim().trim_end_matches("_t");
        let (is_signed, bits) = match name {
            "int" => (true, "32"),
            "long" => (true, "64"),
            _ if let Some(bits) = name.strip_prefix("uint").or(name.strip_prefix('u')) => {
                (false, bits)
            }
            _ => (true, name.strip_prefix("int").or(name.strip_prefix(['i', 's']))?),
        };
        let bits = bits.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))?;
        Some(IntegerType { bits, is_signed })
    }

    fn origin(text: &mut Scanner<'_>) -> Result<ValueOrigin> {
        if let Some((_, origin)) = ORIGINS.into_iter().find(|(name, _)| text.takes_word(name)) {
            return Ok(origin);
        }
        match text.word().to_lowercase().strip_prefix("arg").and_then(|it| it.parse().ok()) {
            Some(number) if number < ARGUMENTS && text.takes(text.word()) => {
                Ok(ValueOrigin::Argument(number))
            }
            Some(_) => bail!("only arg0 to arg5 can be read, since those are in registers"),
            None => Err(text.expected("pid, tid, comm, cgroup, arg0 to arg5 or retval")),
        }
    }

    pub fn is_register(&self) -> bool {
        matches!(self.origin, ValueOrigin::Argument(_) | ValueOrigin::Result)
    }

    /// How many words the value takes in a key.
    pub(super) fn words(&self) -> usize {
        match (self.origin, self.form) {
            (ValueOrigin::Comm, _) => COMM_WORDS,
            (_, ValueForm::String) => STRING_WORDS,
            _ => 1,
        }
    }
}

impl std::fmt::Display for ValueOrigin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Argument(number) => write!(f, "arg{number}"),
            _ => f.write_str(ORIGINS.iter().find(|it| it.1 == *self).map_or("", |it| it.0)),
        }
    }
}

impl std::fmt::Display for CallValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cast =
            self.cast.map(|it| format!("({}int{})", if it.is_signed { "" } else { "u" }, it.bits));
        let inner = format!("{}{}{}", cast.unwrap_or_default(), self.origin, self.path.concat());
        match self.form {
            ValueForm::Number => f.write_str(&inner),
            ValueForm::Log2 => write!(f, "log2({inner})"),
            ValueForm::String => write!(f, "str({inner})"),
        }
    }
}
