//! Takes a recording of a planted hot path through BOLT and `llvm-profgen`.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

use crate::{
    arch::Arch,
    cross, host,
    run::Run,
    vm::{Extra, Guest, Kernel},
};

const TOOLS: &str = "/usr/lib/llvm-22/bin";
const COMMAND: &str = "branchy 20000000";
/// `branchy.c` takes its hot path in this share of its calls.
const HOT: f64 = 0.9;
const TOLERANCE: f64 = 0.03;
const SEPARATOR: &str = "=====";

pub fn run() -> Result<()> {
    host::install(&["bolt-22", "llvm-22"])?;
    let (programs, directory) = (cross::build_tests(Arch::Arm64)?.programs, tempfile::tempdir()?);
    let guest = Guest {
        spe: true,
        exact: true,
        extras: vec![Extra::Workloads],
        ..Guest::new(Arch::Arm64, Kernel::DEFAULT)
    };
    let in_guest = |files: &[_], script: &str| {
        let mut output = Vec::new();
        let status = guest.run(&programs, files, script, &mut output)?;
        let output = String::from_utf8(output)?;
        ensure!(status == 0, "the guest failed: {output}");
        Ok(output)
    };
    let export = |format| {
        format!(
            "spe-agent export --format {format} --binary /usr/local/bin/branchy 2>log || cat log; echo {SEPARATOR}"
        )
    };
    let script = format!(
        "set -e; spe-agent record -c 16384 -- {COMMAND} 2>log || cat log; echo {SEPARATOR}; {}; {}; base64 /usr/local/bin/branchy",
        export("bolt"),
        export("llvm")
    );
    let output = in_guest(&[], &script)?;
    let parts: Vec<_> = output.split(SEPARATOR).map(str::trim_start).collect();
    let [printed, rest @ ..] =
        <[_; 4]>::try_from(parts).ok().context("the guest's output is incomplete")?;
    let place = directory.path();
    ["bolt.txt", "llvm.txt", "branchy.base64"]
        .iter()
        .zip(rest)
        .try_for_each(|(name, text)| fs::write(place.join(name), text))?;
    let shell = |line: &str| {
        Command::new("sh")
            .args(["-ec", &format!("PATH={TOOLS}:$PATH; {line}")])
            .current_dir(place)
            .read()
    };
    shell("base64 -d branchy.base64 > branchy; chmod +x branchy")?;

    shell("perf2bolt branchy --pa -p bolt.txt -o branchy.fdata")?;
    let edges = fs::read_to_string(place.join("branchy.fdata"))?;
    // A line has the kind, name and offset of a source and of a target, the wrong guesses, and the count.
    let calls_of = |name| {
        edges
            .lines()
            .map(|it| it.split(' ').collect::<Vec<_>>())
            .filter(|it| it.get(4..6) == Some(&[name, "0"]))
            .filter_map(|it| it[7].parse::<f64>().ok())
            .sum()
    };
    check("BOLT's calls", calls_of("hot"), calls_of("cold"))?;

    shell(
        "llvm-profgen --binary branchy --unsymbolized-profile llvm.txt --format=text -o branchy.prof",
    )?;
    let profile = fs::read_to_string(place.join("branchy.prof"))?;
    check("LLVM's lines", line_count(&profile, " hot:")?, line_count(&profile, " cold:")?)?;

    shell(
        "llvm-bolt branchy -data branchy.fdata -reorder-blocks=ext-tsp -split-functions -o optimised",
    )?;
    let optimised = in_guest(
        &[Path::new(place).join("optimised")],
        &format!("./{}", COMMAND.replace("branchy", "optimised")),
    )?;
    ensure!(
        optimised.trim() == printed.trim(),
        "the optimised program printed {optimised}, and not {printed}"
    );
    println!("the optimised program prints the same");
    Ok(())
}

/// The count of the source line that makes a call.
fn line_count(profile: &str, call: &str) -> Result<f64> {
    let line = profile
        .lines()
        .find(|line| line.contains(call))
        .with_context(|| format!("no line has{call} in:\n{profile}"))?;
    Ok(line.split_whitespace().nth(1).context("a line has no count")?.parse()?)
}

fn check(what: &str, hot: f64, cold: f64) -> Result<()> {
    let share = hot / (hot + cold);
    println!("{what}: {hot} hot and {cold} cold, a share of {share:.3} for {HOT}");
    ensure!((share - HOT).abs() <= TOLERANCE, "the hot path has the wrong share");
    Ok(())
}
