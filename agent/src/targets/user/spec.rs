//! The values of `-u`.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::base::Address;

/// nm pads an address to this width, and prints no `0x`.
const ADDRESS_DIGITS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserSpec {
    pub path: PathBuf,
    pub(super) function: FunctionSpec,
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub(super) enum FunctionSpec {
    /// A name or a glob. Only `list` accepts an empty one.
    Name(String),
    #[display("{:#x}", _0.0)]
    Address(Address),
}

impl UserSpec {
    /// Reads one value. It is never a list, as C++ names hold commas.
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        // Both halves can hold colons, so the first that follows a file's name divides them.
        let (path, function) = (text.match_indices(':'))
            .map(|(colon, _)| (&text[..colon], &text[colon + 1..]))
            .find(|(path, _)| Path::new(path).is_file())
            .or_else(|| text.split_once(':'))
            .unwrap_or((text, ""));
        let function = function.strip_prefix("::").unwrap_or(function).trim();
        ensure!(
            !path.is_empty() && !function.starts_with(':'),
            "-u takes PATH:FUNCTION, such as libc:malloc, not {text:?}"
        );
        // No name starts with a digit.
        let is_bare_address = function.len() == ADDRESS_DIGITS
            && function.starts_with(|c: char| c.is_ascii_digit())
            && function.bytes().all(|byte| byte.is_ascii_hexdigit());
        let prefixed = function.strip_prefix("0x").or_else(|| function.strip_prefix("0X"));
        let function = match prefixed.or(is_bare_address.then_some(function)) {
            Some(digits) => FunctionSpec::Address(Address(
                (u64::from_str_radix(digits, 16).ok()).with_context(|| {
                    format!("{function} is no address; give each -u one, as nm prints it")
                })?,
            )),
            None => FunctionSpec::Name(function.to_owned()),
        };
        Ok(Self { path: path.trim_end().into(), function })
    }

    /// The same function in the C library, if the file is one that glibc 2.34 has merged into that.
    pub(super) fn in_libc(&self) -> Option<Self> {
        const MERGED: [&str; 5] = ["libpthread", "libdl", "librt", "libutil", "libanl"];
        let name = self.path.file_name()?.to_str()?;
        MERGED.contains(&name.split(['.', '-']).next()?).then_some(())?;
        let libc = if self.path == *name { "libc" } else { "libc.so.6" };
        Some(Self { path: self.path.with_file_name(libc), ..self.clone() })
    }

    /// Fails if no function is named. Only `list` takes a file alone.
    pub fn require_function(&self) -> Result<()> {
        ensure!(
            self.function != FunctionSpec::Name(String::new()),
            "-u {} names no function; write PATH:FUNCTION, such as libc:malloc",
            self.path.display()
        );
        Ok(())
    }
}

impl fmt::Display for UserSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path.display(), self.function)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_function_keeps_its_colons_and_commas() {
        for (text, path, function) in [
            (" libc: malloc\r\n", "libc", "malloc"),
            ("./app:a::f[abi:cxx11](int, char)", "./app", "a::f[abi:cxx11](int, char)"),
            ("app:::main", "app", "main"),
            ("app:net/http.(*Server).Serve", "app", "net/http.(*Server).Serve"),
            ("libc", "libc", ""),
        ] {
            let expected =
                UserSpec { path: path.into(), function: FunctionSpec::Name(function.into()) };
            assert_eq!(UserSpec::parse(text).unwrap(), expected);
        }
    }

    #[test]
    fn a_path_keeps_its_colons() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("12:30");
        std::fs::write(&path, "").unwrap();
        let spec = UserSpec::parse(&format!("{}:0x1F", path.display())).unwrap();
        assert_eq!(spec, UserSpec { path, function: FunctionSpec::Address(Address(0x1f)) });
    }

    #[test]
    fn an_address_is_read_as_nm_prints_it() {
        let function = |text| UserSpec::parse(text).unwrap().function;
        assert_eq!(function("app:0000000000001139"), FunctionSpec::Address(Address(0x1139)));
        assert_eq!(function("app:add"), FunctionSpec::Name("add".into()));
    }

    #[test]
    fn mistakes_name_their_remedy() {
        for (text, message) in [
            ("", "takes PATH:FUNCTION"),
            (":malloc", "takes PATH:FUNCTION"),
            ("app::main", "takes PATH:FUNCTION"),
            ("app:0x", "no address"),
            ("app:0x11112222333344445", "no address"),
        ] {
            let error = UserSpec::parse(text).unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }
}
