//! The values of `-k`.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use crate::{base::Address, targets::Pattern};

const FORMS: &str = "-k takes NAME, a glob, MODULE:NAME, 0xADDRESS or NAME@0xADDRESS";
const ADDRESS_DIGITS: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub enum KernelSpec {
    Name {
        module: Option<Pattern>,
        name: Pattern,
    },
    Address(Address),
    /// `NAME@0xADDRESS`, the form in which the output shows functions that share a name.
    Namesake {
        name: String,
        address: Address,
    },
}

impl KernelSpec {
    /// Reads a comma-separated list.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let items = list.split(',').map(str::trim).filter(|text| !text.is_empty());
        let specs = items.map(Self::parse).collect::<Result<Vec<_>>>()?;
        ensure!(
            !specs.is_empty(),
            "-k names no function; find one with `spe-agent list functions PATTERN`"
        );
        Ok(specs)
    }

    fn parse(text: &str) -> Result<Self> {
        if let Some((name, address)) = text.split_once('@') {
            return match Self::parse_plain(address)? {
                Self::Address(address) if !name.is_empty() => {
                    Ok(Self::Namesake { name: name.to_owned(), address })
                }
                _ => bail!("{FORMS}, not {text:?}"),
            };
        }
        Self::parse_plain(text)
    }

    fn parse_plain(text: &str) -> Result<Self> {
        let is_bare_address =
            text.len() == ADDRESS_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let prefixed = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
        if let Some(digits) = prefixed.or(is_bare_address.then_some(text)) {
            let address = u64::from_str_radix(digits, 16).ok().map(Address);
            let address = address.filter(|address| address.is_kernel()).with_context(|| {
                format!("{text:?} is no kernel address; copy one from /proc/kallsyms, as root")
            })?;
            return Ok(Self::Address(address));
        }
        ensure!(!text.contains('/'), "{text:?} has a path; for a function in a file, use -u");
        ensure!(!text.contains('+'), "{text:?} has an offset; name a whole function");
        let (module, name) = match text.split_once(':') {
            Some((module, name)) => (Some(module.trim()), name.trim()),
            None => (None, text),
        };
        let is_word = |word: &str| {
            !word.is_empty() && !word.contains(|c: char| c == ':' || c.is_whitespace())
        };
        ensure!(is_word(name) && module.is_none_or(is_word), "{FORMS}, not {text:?}");
        if let Some(module @ ("syscalls" | "raw_syscalls")) = module {
            let call = name.trim_start_matches("sys_enter_").trim_start_matches("sys_exit_");
            let call = if module == "syscalls" { call } else { "*" };
            bail!("{text} is a tracepoint; for the system call, write -k 'sys:{call}'");
        }
        Ok(Self::Name { module: module.map(module_pattern), name: Pattern::new(name) })
    }

    /// The spec with any address masked, for readers who must not learn the kernel's layout.
    pub fn without_address(&self) -> String {
        match self {
            Self::Name { .. } => self.to_string(),
            Self::Address(_) => "ADDRESS".to_owned(),
            Self::Namesake { name, .. } => format!("{name}@ADDRESS"),
        }
    }

    /// The pattern of `sys:NAME`, which names system calls and no module.
    pub fn system_calls(&self) -> Option<&Pattern> {
        match self {
            Self::Name { module: Some(Pattern::Exact(module)), name } if module == "sys" => {
                Some(name)
            }
            _ => None,
        }
    }

    pub(super) fn is_glob(&self) -> bool {
        matches!(self, Self::Name { name, .. } if name.is_glob())
    }
}

/// A module's file may have dashes, where the kernel's name for it has underscores.
pub(super) fn module_pattern(typed: &str) -> Pattern {
    Pattern::new(&typed.trim_end_matches(".ko").replace('-', "_"))
}

impl fmt::Display for KernelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name { module: Some(module), name } => write!(f, "{module}:{name}"),
            Self::Name { module: None, name } => write!(f, "{name}"),
            Self::Address(address) => write!(f, "{:#x}", address.0),
            Self::Namesake { name, address } => write!(f, "{name}@{:#x}", address.0),
        }
    }
}
