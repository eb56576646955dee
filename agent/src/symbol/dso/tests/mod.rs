//! Names places in files that the tests build. Expected places come from binutils.

mod damage;
mod files;
mod jit;
mod kernel;
mod lines;
mod live;
mod modules;
mod names;
mod variables;

use std::{fs, path::PathBuf, process::Command};

use tempfile::TempDir;

use super::{BuildId, Dso, DsoLoader, OpenDso, RecordingHost, SearchPaths};
use crate::symbol::{Functions, Unknown};

const PROGRAM: &str = r"
    #include <stdio.h>
    __attribute__((noipa)) static int hidden(int x) { return x * 7 + 1; }
    __attribute__((noipa)) int work(int x) { return hidden(x) + 2; }
    int main(int n, char **v) { puts(v[0]); return work(getchar()); }
";
const ID: &str = "0102030405060708090a0b0c0d0e0f1011121314";
const OTHER_ID: &str = "ff02030405060708090a0b0c0d0e0f1011121314";
const ARM64: &str = "aarch64-linux-gnu-";

/// A directory with `p.c`, an empty `root` and an empty `cache`.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        let scene = Self(tempfile::tempdir().unwrap());
        scene.write("p.c", PROGRAM);
        scene.sh("mkdir root cache");
        scene
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.at(name), contents).unwrap();
    }

    /// The script has `$ID`, `$OTHER_ID`, `$LINK` for the first as a path, and `put FILE PATH`.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let script = format!("put() {{ install -D \"$1\" \"$2\"; }}\n{script}");
        let link = format!(".build-id/{}/{}", &ID[..2], &ID[2..]);
        let mut shell = Command::new("sh");
        shell.envs([("ID", ID), ("OTHER_ID", OTHER_ID), ("LINK", &link)]).current_dir(&self.0);
        let output = shell.args(["-ec", &script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The offset in `file` at which `objdump` shows `label`.
    #[track_caller]
    fn offset(&self, tools: &str, file: &str, label: &str) -> u64 {
        let listing = self.sh(&format!("{tools}objdump -dF {file}"));
        let heading = format!(" <{label}> (File Offset: 0x");
        let digits = listing.lines().find_map(|line| line.strip_suffix("):")?.split_once(&heading));
        u64::from_str_radix(digits.expect(label).1, 16).unwrap()
    }

    fn search(&self) -> SearchPaths {
        SearchPaths { buildid_dir: Some(self.at("cache")), ..SearchPaths::default() }
    }

    fn symfs(&self) -> SearchPaths {
        SearchPaths { symfs: Some(self.at("root")), ..self.search() }
    }

    /// A file of the scene, recorded without a build id.
    fn functions(&self, name: &str) -> Functions {
        load(&self.search(), &Dso::File { path: self.at(name), build_id: None })
    }
}

fn id(digits: &str) -> Option<BuildId> {
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    BuildId::new(&(0..digits.len()).step_by(2).map(byte).collect::<Vec<_>>())
}

fn load(search: &SearchPaths, dso: &Dso) -> Functions {
    DsoLoader::open(search).unwrap().load(dso, &RecordingHost::default())
}

/// `NAME+OFFSET`, or the word for why there is none.
fn describe(functions: &Functions, place: u64) -> String {
    match functions.find(place) {
        Ok(found) => format!("{}+{}", functions.name(found), functions.offset(found, place)),
        Err(reason) => reason.word().into(),
    }
}

/// The prefixes of the compilers that are installed.
fn toolchains() -> Vec<&'static str> {
    if recording::installed(&format!("{ARM64}gcc")).is_some() { vec!["", ARM64] } else { vec![""] }
}
