//! Finds the files that the PATH of a `-u` stands for.

use std::{
    collections::BTreeSet,
    fs,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use anyhow::{Error, Result, bail, ensure};

use super::{
    libraries::{self, is_version_of},
    mapped::{AddressSpace, MappedCode, MappedFile},
};
use crate::{
    base::Process,
    symbol::{Binary, Dynamic, resolve_in_root},
    targets::{Absent, pattern::first_few},
};

pub struct Located {
    /// The distinct files, of which there is at least one.
    pub files: Vec<LocatedFile>,
    pub notes: Vec<String>,
}

pub struct LocatedFile {
    pub binary: Arc<Binary>,
    /// The first process through which the file was found.
    pub process: Option<Process>,
    pub placements: Vec<MappedCode>,
}

/// `program` is the command that will run, whose C library need not be the host's usual one.
pub fn locate(path: &Path, processes: &[Process], program: Option<&Path>) -> Result<Located> {
    let musl = program.filter(|_| path == "libc" && processes.is_empty()).and_then(musl_of);
    let path = musl.as_deref().unwrap_or(path);
    let shown = path.display();
    let mut located = Located { files: Vec::new(), notes: Vec::new() };
    if processes.is_empty() {
        located.add(ProcessRoot { root: "/".into(), space: None }.find(path)?, None);
    }
    let mut first_error = None;
    for &process in processes {
        let added = match AddressSpace::of(process) {
            Err(error) if process.is_alive() => return Err(error),
            space => space.and_then(|space| located.add_view_of(&space, path)),
        };
        // Of many processes, some end at any moment, and one container may differ from the rest.
        if let Err(error) = added {
            located.notes.extend(process.is_alive().then(|| left_out(process, &error)));
            first_error.get_or_insert(error);
        }
    }
    if !located.files.is_empty() {
        Ok(located)
    } else if let Some(error) = first_error {
        Err(error)
    } else if bare_name(path).is_some() {
        bail!(Absent(format!(
            "no program or library is named {shown}; give its path, or -p for a process that has it loaded"
        )))
    } else {
        bail!(Absent(format!(
            "{shown} does not exist; check the path, which ends at the first colon"
        )))
    }
}

fn musl_of(program: &Path) -> Option<PathBuf> {
    let interpreter = Dynamic::open(&libraries::find_program(program)?)?.interpreter?;
    libraries::is_musl(interpreter.file_name()?.to_str()?).then_some(interpreter)
}

pub fn left_out(process: Process, error: &Error) -> String {
    format!("the file of process {process} is left out: {error:#}")
}

impl Located {
    fn add_view_of(&mut self, space: &AddressSpace, path: &Path) -> Result<()> {
        let process = space.process;
        let binaries =
            ProcessRoot { root: space.proc_path("root"), space: Some(space) }.find(path)?;
        if !binaries.iter().any(|binary| space.placement(binary).is_some()) {
            let file = binaries.first().map_or(path, Binary::path).display();
            self.notes.push(format!(
                "process {process} has not loaded {file}, and makes no calls there until it does"
            ));
        }
        self.add(binaries, Some(space));
        Ok(())
    }

    fn add(&mut self, binaries: Vec<Binary>, space: Option<&AddressSpace>) {
        for binary in binaries.into_iter().map(Binary::with_debuginfod) {
            let placement = space.and_then(|space| space.placement(&binary));
            match self.files.iter_mut().find(|file| file.binary.shares_uprobes_with(&binary)) {
                Some(file) => file.placements.extend(placement),
                None => self.files.push(LocatedFile {
                    binary: Arc::new(binary),
                    process: space.map(|space| space.process),
                    placements: Vec::from_iter(placement),
                }),
            }
        }
    }
}

fn bare_name(path: &Path) -> Option<&str> {
    path.to_str().filter(|name| !name.contains('/'))
}

/// The file system as one process sees it. Its searches give several files only if the process
/// has mapped both a file and its replacement.
struct ProcessRoot<'a> {
    root: PathBuf,
    space: Option<&'a AddressSpace>,
}

impl ProcessRoot<'_> {
    fn find(&self, path: &Path) -> Result<Vec<Binary>> {
        match bare_name(path) {
            Some(name) => self.find_name(name),
            None => self.find_path(path),
        }
    }

    fn find_path(&self, path: &Path) -> Result<Vec<Binary>> {
        // Take /proc paths as typed: their links reach files with no path, and their PIDs are ours.
        if let Some(space) = self.space.filter(|_| !path.starts_with("/proc")) {
            let theirs =
                fs::read_link(space.proc_path("cwd")).map(|directory| directory.join(path));
            for candidate in [path::absolute(path), theirs].into_iter().flatten() {
                if let Some(binaries) = self.open(&candidate)? {
                    return Ok(binaries);
                }
            }
        }
        // A container's file can be named by its path on the host.
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Ok(Vec::new());
        }
        Ok(vec![Binary::open(path, &self.root)?])
    }

    fn find_name(&self, name: &str) -> Result<Vec<Binary>> {
        if let Some(space) = self.space
            && let files @ [_, ..] = &mapped_by_name(space, name)[..]
        {
            ensure_one(name, &files.iter().map(|file| file.path.clone()).collect())?;
            return files.iter().map(|file| space.open(file)).collect();
        }
        let open_in = |directory: PathBuf| {
            let path = directory.join(name);
            let is_directory = self.root.join(resolve_in_root(&self.root, &path)).is_dir();
            if is_directory { Ok(None) } else { self.open(&path) }
        };
        // A log or a script in the working directory is meant only if nothing else has the name.
        let unfit = match path::absolute(".").map_or(Ok(None), open_in) {
            Ok(Some(binaries)) => return Ok(binaries),
            other => other.err(),
        };
        for directory in libraries::directories_in("PATH") {
            if let Some(binaries) = open_in(directory)? {
                return Ok(binaries);
            }
        }
        // A host with glibc may have musl too, which then is not meant.
        let directories = libraries::directories(&self.root);
        let passes = [false, true].map(|musl| directories.iter().map(move |it| (it, musl)));
        for (directory, takes_musl) in passes.into_iter().flatten() {
            let is_match = |file_name: &str| {
                file_name == name
                    || is_version_of(name, file_name) && libraries::is_musl(file_name) == takes_musl
            };
            let mut paths = libraries::entries(&self.root, directory, is_match);
            // A linker script, or a library for another architecture, can have the name too.
            let open = |path: &PathBuf| self.open(path).ok().flatten();
            if let Some(exact) = paths.iter().find(|path| path.ends_with(name)).and_then(open) {
                return Ok(exact);
            }
            paths.retain(|path| !path.ends_with(name));
            let binaries: Vec<_> = paths.iter().filter_map(open).flatten().collect();
            ensure_one(name, &binaries.iter().map(|binary| binary.path().to_owned()).collect())?;
            if !binaries.is_empty() {
                return Ok(binaries);
            }
        }
        unfit.map_or(Ok(Vec::new()), Err)
    }

    /// Opens `path`, preferring what the process has mapped under it. `None` if it does not exist.
    fn open(&self, path: &Path) -> Result<Option<Vec<Binary>>> {
        let inside = resolve_in_root(&self.root, path);
        if let Some(space) = self.space {
            let absolute = Path::new("/").join(&inside);
            let mut mapped = space.files.iter().filter(|file| file.path == absolute).peekable();
            if mapped.peek().is_some() {
                return mapped.map(|file| space.open(file).map(Some)).collect();
            }
        }
        let path = self.root.join(inside);
        path.exists().then(|| Ok(vec![Binary::open(&path, &self.root)?])).transpose()
    }
}

fn mapped_by_name<'a>(space: &'a AddressSpace, name: &str) -> Vec<&'a MappedFile> {
    let named = |is_match: &dyn Fn(&str) -> bool| {
        let file_name = |file: &'a MappedFile| file.path.file_name()?.to_str();
        space.files.iter().filter(|file| file_name(file).is_some_and(is_match)).collect::<Vec<_>>()
    };
    [
        named(&|file_name| file_name == name),
        named(&|file_name| is_version_of(name, file_name)),
        Vec::from_iter(space.executable_named(name)),
    ]
    .into_iter()
    .find(|files| !files.is_empty())
    .unwrap_or_default()
}

fn ensure_one(name: &str, paths: &BTreeSet<PathBuf>) -> Result<()> {
    let shown = paths.iter().map(|path| path.display());
    ensure!(
        paths.len() < 2,
        "several files are named {name}; choose from {}",
        first_few(shown, ", ")
    );
    Ok(())
}
