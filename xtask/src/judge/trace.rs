//! Runs a job under QEMU's user-mode emulator, which logs each block of instructions that it runs.

use std::{
    collections::HashMap,
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

use super::{
    jobs::{ENVIRONMENT, Job},
    shadow::{Block, Ending, Function},
};
use crate::{cache, debian, run::Run, workspace};

const LIBRARIES: [&str; 2] = ["lib/aarch64-linux-gnu", "usr/lib/aarch64-linux-gnu"];

pub struct Trace {
    /// Each run of a block, with its thread.
    pub runs: Vec<(usize, Block)>,
    /// Of the job's files, by the addresses that they were loaded at.
    pub functions: HashMap<u64, Function>,
}

/// The jobs' working directory.
pub fn inputs() -> PathBuf {
    workspace().join("tests/judge/jobs")
}

/// For both runs. The loader tells in `folder` where it has put the libraries.
pub fn environment(job: &Job, tree: &Path, folder: &Path) -> Vec<String> {
    // Go copies each variable to its heap, so one of another length would move later objects.
    if job.is_go() {
        return ENVIRONMENT.map(String::from).into();
    }
    let search = LIBRARIES.map(|libraries| tree.join(libraries).display().to_string()).join(":");
    let loader = [
        format!("LD_LIBRARY_PATH={search}"),
        "LD_DEBUG=files".to_owned(),
        format!("LD_DEBUG_OUTPUT={}/loader", folder.display()),
    ];
    loader.into_iter().chain(ENVIRONMENT.map(String::from)).collect()
}

/// `variant` moves the program's memory and changes its random numbers.
pub fn run(job: &Job, tree: &Path, variant: usize) -> Result<Trace> {
    let emulator =
        cache::entry("qemu-user", |tree| debian::unpack_for_host(&["qemu-user-static"], tree))?;
    let (folder, program) = (tempfile::tempdir()?, tree.join("usr/bin").join(job.program()));
    let mut command = Command::new(emulator.join("usr/bin/qemu-aarch64-static"));
    command.args(["-cpu", "neoverse-n1", "-d", "in_asm,exec,nochain", "-D", "/dev/stderr", "-L"]);
    command.arg(tree).args(["-seed", &variant.to_string()]);
    command.args(["-s", &((8 + variant * 3) << 20).to_string()]).env_clear();
    let padding = (0..variant * 7).map(|nth| format!("PADDING{nth}={}", "x".repeat(177)));
    for variable in environment(job, tree, folder.path()).into_iter().chain(padding) {
        // `-E` would split a value at its commas. The emulator passes its own variables on.
        match variable.split_once('=').filter(|(_, value)| value.contains(',')) {
            Some((name, value)) => command.env(name, value),
            None => command.args(["-E", &variable]),
        };
    }
    command.arg(&program).args(job.command.split(' ').skip(1)).current_dir(inputs());
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let runs = parse(BufReader::new(child.stderr.take().context("stderr is piped")?))?;
    ensure!(child.wait()?.success(), "`{}` failed under the trace", job.command);

    let logs = fs::read_dir(folder.path())?.map(|entry| fs::read_to_string(entry?.path()));
    let (loader, mut functions) = (logs.collect::<Result<String, _>>()?, HashMap::new());
    for (file, name) in job.files().into_iter().enumerate() {
        let (path, base) =
            if job.is_go() { (program.clone(), 0) } else { library(tree, name, &loader)? };
        functions
            .extend(symbols(&path, file, job.is_go())?.into_iter().map(|it| (base + it.start, it)));
    }
    Ok(Trace { runs, functions })
}

fn library(tree: &Path, name: &str, loader: &str) -> Result<(PathBuf, u64)> {
    let path =
        LIBRARIES.map(|folder| tree.join(folder).join(name)).into_iter().find(|it| it.exists());
    let mut words = loader
        .split_once(&format!("file={name} [0];  generating"))
        .map(|it| it.1)
        .unwrap_or_default()
        .split_whitespace();
    let base = words.find(|&word| word == "base:").and_then(|_| hex(words.next()?));
    path.zip(base).with_context(|| format!("the job did not load {name}"))
}

fn symbols(path: &Path, file: usize, is_go: bool) -> Result<Vec<Function>> {
    let mut command = Command::new(if is_go { "go" } else { "readelf" });
    if is_go {
        command.arg("run").arg(workspace().join("xtask/src/judge/symbols.go"));
        command.env("GOCACHE", cache::root()?.join("go-build"));
    } else {
        command.args(["--syms", "--wide"]);
    }
    let listing = command.arg(path).read()?;
    let function = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, start, size, "FUNC", _, _, section, name, ..] if section != "UND" => {
            let size = size.parse().ok().or_else(|| hex(size))?;
            Some(Function { file, start: hex(start)?, size, name: name.to_owned() })
        }
        _ => None,
    };
    Ok(listing.lines().filter_map(function).collect())
}

/// A block is listed once, an instruction a line, and then has a line for each run.
fn parse(log: impl BufRead) -> Result<Vec<(usize, Block)>> {
    let (mut blocks, mut runs, mut listed) = (HashMap::<u64, Block>::new(), Vec::new(), None);
    for line in log.lines() {
        let line = line?;
        if let Some(rest) = line.strip_prefix("Trace ") {
            let run = || {
                Some((
                    rest.split(':').next()?.parse().ok()?,
                    *blocks.get(&hex(rest.split('/').nth(1)?)?)?,
                ))
            };
            runs.push(run().with_context(|| format!("no block is known for {line:?}"))?);
        } else if line.starts_with("IN:") {
            listed = None;
        } else if let Some(rest) = line.strip_prefix("Stopped execution of TB chain before ") {
            // The block that was just announced has not run after all.
            let start = rest.split(['[', ']']).nth(1).and_then(hex);
            runs.iter()
                .rposition(|(_, block)| Some(block.start) == start)
                .map(|at| runs.remove(at));
        } else if let Some((address, rest)) = line.split_once(":  ")
            && let Some((address, word)) = hex(address).zip(rest.split(' ').next().and_then(hex))
        {
            let start = *listed.get_or_insert(address);
            let length = ((address - start) / 4 + 1) as u32;
            blocks.insert(start, Block { start, length, ending: Ending::of(word as u32) });
        }
    }
    Ok(runs)
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}
