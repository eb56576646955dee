//! Runs every test: on the host, of the lab itself, and in guests.

use std::{path::PathBuf, process::Command, sync::Mutex, thread, time::Instant};

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    boots::{self, Boot},
    cache,
    cross::{self, Programs, Tests},
    fleet, host,
    run::{Run, cargo},
    vm::{Guest, Kernel},
};

/// A guest keeps one core busy, and takes a gigabyte.
const MAX_GUESTS_AT_ONCE: usize = 4;
const DUCKDB: &str = "duckdb==2.0.1";

#[derive(clap::Args)]
pub struct Args {
    /// Boot only the guests whose name contains one of these, such as "arm64 6.12", and skip host
    /// tests. `$` stands for the end of a name
    #[arg(value_name = "NAMES")]
    guests: Option<String>,
    /// Run only the tests whose name contains this, such as `longjmp` or `filters::`
    #[arg(value_parser = parse_test_name)]
    tests: Option<String>,
    /// Boot every guest, and not only those that matter most
    #[arg(long, conflicts_with = "guests")]
    all: bool,
}

fn parse_test_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "_:".contains(letter));
    is_plain.then(|| text.to_owned()).ok_or("expected a part of a test's name")
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Passed,
    Failed,
    /// The filter left none of the guest's tests.
    NothingRan,
}

pub fn run(args: &Args) -> Result<()> {
    host::install(&host::BUILD_PACKAGES)?;
    let mut boots = boots::all();
    let has_fleet = args.tests.is_none()
        && args.guests.as_ref().map_or(args.all, |it| fleet::NAME.contains(it));
    if let Some(pattern) = &args.guests {
        let fits = |boot: &Boot, part| format!("{}$", boot.name).contains(part);
        boots.retain(|boot| pattern.split(',').any(|part| fits(boot, part)));
        ensure!(!boots.is_empty() || has_fleet, "no guest's name contains {pattern:?}");
    } else {
        boots.retain(|boot| args.all || boot.is_essential());
        // Host tests would skip what needs these, and the compilers for both architectures.
        host::install(&["chromium", "g++", "golang-go", "linux-perf"])?;
        host::install(&[
            "debuginfod",
            "dwz",
            "musl-tools",
            "systemtap-sdt-dev",
            "xz-utils",
            "zstd",
        ])?;
        Arch::ALL.into_iter().try_for_each(|arch| cross::c_libraries(arch).map(drop))?;
        cargo()
            .args(["test", "--locked", "--workspace"])
            .env("SPE_AGENT_DUCKDB", duckdb()?)
            .run()?;
    }
    let filter = args.tests.as_deref();
    if let Some((module, _)) = filter.and_then(|filter| filter.split_once("::")) {
        boots.retain(|boot| boot.modules.iter().any(|name| name.contains(module)));
    }
    let mut builds = Vec::new();
    for arch in Arch::ALL.into_iter().filter(|&arch| boots.iter().any(|it| it.guest.arch == arch)) {
        builds.push((arch, cross::build_tests(arch)?));
    }
    let mut outcomes = thread::scope(|scope| {
        // The check's guests are short, and do not hold the others up.
        let mut checked = builds.iter().filter(|_| args.guests.is_none());
        let lab = scope
            .spawn(move || checked.try_for_each(|(arch, tests)| check_lab(*arch, &tests.programs)));
        let outcomes = run_all(&boots, filter, &builds);
        lab.join().expect("the check does not panic").map(|()| outcomes)
    })?;
    if has_fleet {
        let result =
            fleet::run(&cross::build(Arch::Arm64)?).inspect_err(|error| println!("{error:#}"));
        outcomes.push((fleet::NAME, result.map_or(Outcome::Failed, |()| Outcome::Passed)));
    }
    let names = |wanted| -> Vec<_> {
        outcomes.iter().filter(|(_, outcome)| *outcome == wanted).map(|(name, _)| *name).collect()
    };
    let (passed, failed) = (names(Outcome::Passed), names(Outcome::Failed));
    ensure!(failed.is_empty(), "tests failed in: {}", failed.join(", "));
    ensure!(!passed.is_empty(), "those guests have no test of that name");
    println!("All {} guests passed.", passed.len());
    Ok(())
}

/// A folder with the Python package, in which tests read what `export` writes. Debian lacks it.
fn duckdb() -> Result<PathBuf> {
    host::install(&["python3-pip"])?;
    let python = Command::new("python3").arg("--version").read()?;
    cache::entry_for("duckdb", &(DUCKDB, python), |folder| {
        let install = ["-m", "pip", "install", "--only-binary=:all:", DUCKDB, "--target"];
        Command::new("python3").args(install).arg(folder).read().map(drop)
    })
}

fn run_all<'a>(
    boots: &'a [Boot],
    filter: Option<&str>,
    builds: &[(Arch, Tests)],
) -> Vec<(&'a str, Outcome)> {
    let queue = Mutex::new(boots.iter());
    let next = || queue.lock().expect("no worker panics").next();
    let outcomes = Mutex::new(Vec::new());
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_GUESTS_AT_ONCE);
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                while let Some(boot) = next() {
                    let build = builds.iter().find(|(arch, _)| *arch == boot.guest.arch);
                    let outcome = run_one(boot, filter, &build.expect("it was built").1);
                    outcomes.lock().expect("no worker panics").push((boot.name.as_str(), outcome));
                }
            });
        }
    });
    outcomes.into_inner().expect("no worker panics")
}

fn run_one(boot: &Boot, filter: Option<&str>, tests: &Tests) -> Outcome {
    // The harness runs what matches any of its filters, and here both must match.
    let script = format!(
        "tests=$(./guest-* --list | sed -n 's/: test$//p' | grep -E '^({})::' | grep '{}')
         [ -z \"$tests\" ] || ./guest-* --test-threads=1 --exact $tests",
        boot.modules.join("|"),
        filter.unwrap_or(".")
    );
    let started = Instant::now();
    let mut output = Vec::new();
    let files = std::slice::from_ref(&tests.guest);
    let result = boot.guest.run(&tests.programs, files, &script, &mut output);
    let output = String::from_utf8_lossy(&output);
    println!("=== {} ({} s, emulated){output}", boot.name, started.elapsed().as_secs());
    let ran = |module: &&str| output.contains(&format!("test {module}::"));
    match result.inspect_err(|error| println!("{error:#}")) {
        Ok(0) if filter.is_none() && !boot.modules.iter().all(ran) => Outcome::Failed,
        Ok(0) if boot.modules.iter().any(ran) => Outcome::Passed,
        Ok(0) => Outcome::NothingRan,
        _ => Outcome::Failed,
    }
}

/// A lab that cannot fail would make every other result worthless.
fn check_lab(arch: Arch, programs: &Programs) -> Result<()> {
    let guest = Guest::new(arch, Kernel::DEFAULT);
    let mut output = Vec::new();
    let status =
        guest.run(programs, &[], "echo out; echo err >&2; sleep 99 & exit 7", &mut output)?;
    ensure!(status == 7 && output == b"out\nerr\n", "the lab gave {status} and {output:?}");
    for (script, timeout, complaint) in [
        ("echo c >/proc/sysrq-trigger", guest.timeout, "panicked"),
        ("poweroff -f", guest.timeout, "no verdict"),
        ("sleep 999", 2, "still running"),
    ] {
        let result = Guest { timeout, ..guest.clone() }.run(programs, &[], script, &mut output);
        ensure!(
            result.as_ref().is_err_and(|error| error.to_string().contains(complaint)),
            "the lab gave {result:?} for `{script}`"
        );
    }
    println!("=== {arch} lab: reports status, output, panics, hangs and missing verdicts");
    Ok(())
}
