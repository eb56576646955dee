//! Resolves names in real files. Expected addresses come from binutils.

mod builds;
mod files;
mod names;
mod points;
mod processes;

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use recording::can_run;
use tempfile::TempDir;

use super::{FunctionLookup, UserSpec, resolve::Resolved, search};
use crate::base::{Address, Process};

const PROGRAM: &str = r"
    #include <unistd.h>
    __attribute__((noipa)) static int hidden(int x) { return x * 7 + 1; }
    __attribute__((noipa)) int work(int x) { return hidden(x) + 2; }
    int main(int n, char **v) { char c; write(1, v[0], 1); return work(read(0, &c, n)); }
";

/// A directory to build in.
struct Workshop(TempDir);

impl Workshop {
    fn with(files: &[(&str, &str)]) -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            fs::write(workshop.path(name), text).unwrap();
        }
        workshop
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, script: &str) -> String {
        let output =
            Command::new("sh").args(["-ec", script]).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The addresses of a symbol, in order, by its name in `nm -C`.
    fn addresses(&self, file: &str, symbol: &str) -> Vec<Address> {
        let table = self.run(&format!("nm -Cn --defined-only {file}"));
        let addresses: Vec<_> = (table.lines().filter(|line| &line[19..] == symbol))
            .map(|line| Address(u64::from_str_radix(&line[..16], 16).unwrap()))
            .collect();
        assert!(!addresses.is_empty(), "no {symbol} in {table}");
        addresses
    }

    fn spec(&self, text: &str) -> String {
        format!("{}/{text}", self.0.path().display())
    }

    fn resolve(&self, text: &str) -> Resolved {
        resolve(&self.spec(text), &[]).unwrap()
    }

    fn starts(&self, text: &str) -> Vec<Address> {
        self.resolve(text).functions.iter().map(|function| function.start).collect()
    }

    #[track_caller]
    fn assert_refuses(&self, text: &str, message: &str) {
        let error = resolve(&self.spec(text), &[]).unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

fn resolve(text: &str, processes: &[Process]) -> Result<Resolved> {
    resolve_all(
        &[UserSpec::parse(text)?],
        &FunctionLookup { processes, force: false, limit: 8, ..FunctionLookup::default() },
    )
}

fn resolve_all(specs: &[UserSpec], lookup: &FunctionLookup) -> Result<Resolved> {
    search(specs, &[], lookup, &mut |_, result| result)
}
