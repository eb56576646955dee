//! Tells the stand-in for SPE what to report. `tests/standin/plant.c` has the letters.

use std::{fs, ops::Range, path::Path, sync::LazyLock};

use anyhow::{Context, Result};
use libbpf_rs::query::{ProgInfoIter, ProgInfoQueryOptions};

const PARAMETERS: &str = "/sys/module/spe_standin/parameters";
/// Writing a number here runs `spin_in_module` for that many laps.
pub const SPIN: &str = "/sys/module/spe_spin/parameters/spin";

/// Reading it takes seconds in a guest.
static KALLSYMS: LazyLock<String> = LazyLock::new(kallsyms);

fn kallsyms() -> String {
    fs::read_to_string("/proc/kallsyms").expect("/proc is mounted")
}

pub fn is_loaded() -> bool {
    Path::new(PARAMETERS).exists()
}

pub fn set(parameter: &str, value: &str) -> Result<()> {
    fs::write(Path::new(PARAMETERS).join(parameter), value)
        .with_context(|| format!("cannot set the stand-in's {parameter} to {value}"))
}

/// One of the driver's running counts: `l2_records` or `overflows`.
pub fn tally(name: &str) -> Result<u64> {
    Ok(fs::read_to_string(Path::new(PARAMETERS).join(name))?.trim().parse()?)
}

/// Plants `elsewhere` on all code, and then a pattern on each named kernel function or BPF program.
pub fn plant(elsewhere: &str, functions: &[(&str, &str)]) -> Result<()> {
    set("plant", "reset")?;
    set("plant", &format!("0 {:x} {elsewhere}", u64::MAX))?;
    for (name, pattern) in functions {
        let code = program(name)
            .or_else(|| kernel_function(name))
            .or_else(|| module_function(name))
            .with_context(|| format!("no BPF program or kernel function is named {name}"))?;
        plant_between(&code, pattern, &[])?;
    }
    Ok(())
}

/// Adds one rule, whose samples go through the addresses of `data` in turn.
pub fn plant_between(code: &Range<u64>, pattern: &str, data: &[u64]) -> Result<()> {
    let data: Vec<_> = data.iter().map(|address| format!("{address:x}")).collect();
    set("plant", &format!("{:x} {:x} {pattern} {}", code.start, code.end, data.join(" ")))
}

/// The code of the newest program of this name.
fn program(name: &str) -> Option<Range<u64>> {
    let kept = name.get(..15).unwrap_or(name);
    let options =
        ProgInfoQueryOptions::default().include_jited_ksyms(true).include_jited_func_lens(true);
    let info = ProgInfoIter::with_query_opts(options).filter(|info| info.name == kept).last()?;
    let start = *info.jited_ksyms.first()? as u64;
    Some(start..start + u64::from(*info.jited_func_lens.first()?))
}

fn kernel_function(name: &str) -> Option<Range<u64>> {
    let line_end = KALLSYMS.find(&format!(" {name}\n"))?;
    let line_start = KALLSYMS[..line_end].rfind('\n')? + 1;
    let mut addresses = KALLSYMS[line_start..].lines().filter_map(address);
    let start = addresses.next()?;
    Some(start..addresses.find(|&next| next > start)?)
}

/// The symbols of modules come last, and in no order. They are read again each time, because a test
/// may have loaded the module at another address.
fn module_function(name: &str) -> Option<Range<u64>> {
    let symbols = kallsyms();
    let lines = symbols.lines().rev().take_while(|line| line.ends_with(']'));
    let start = address(lines.clone().find(|line| line.contains(&format!(" {name}\t")))?)?;
    Some(start..lines.filter_map(address).filter(|&next| next > start).min()?)
}

fn address(line: &str) -> Option<u64> {
    u64::from_str_radix(line.get(..16)?, 16).ok()
}
