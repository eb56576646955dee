//! Which model a CPU is, as the tables of events tell them apart.

use std::{collections::BTreeSet, fs};

use crate::{
    base::{Cpu, CpuSet},
    spe::Midr,
    sys::cpu_file,
};

pub fn midr(cpu: Cpu) -> Option<Midr> {
    let text = cpu_file(cpu, "regs/identification/midr_el1")?;
    u64::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok().map(Midr)
}

/// Such as `0x410fd4f0` on arm64. On x86 it has the vendor, the family, the model and the PMU, as in
/// `GenuineIntel-6-8F/cpu`, and then `+smt` if cores are shared.
pub fn identity(cpu: Cpu, pmu: &str) -> Option<String> {
    if let Some(Midr(midr)) = midr(cpu) {
        return Some(format!("{midr:#010x}"));
    }
    // The kernel writes the file as it is read, and one CPU's part is enough.
    let lines =
        std::io::BufRead::lines(std::io::BufReader::new(fs::File::open("/proc/cpuinfo").ok()?));
    let first: Vec<_> = lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let field = |name| {
        first
            .iter()
            .filter_map(|line| line.split_once(':'))
            .find(|it| it.0.trim() == name)
            .map(|it| it.1.trim())
    };
    let (vendor, family, model) =
        (field("vendor_id")?, field("cpu family")?, field("model")?.parse::<u8>().ok()?);
    Some(format!("{vendor}-{family}-{model:02X}/{pmu}{}", if has_smt() { "+smt" } else { "" }))
}

pub fn has_smt() -> bool {
    fs::read_to_string("/sys/devices/system/cpu/smt/active").is_ok_and(|it| it.trim() == "1")
}

/// The models of the host's CPUs, as runs are told apart by them.
pub fn models(cpus: &CpuSet) -> Option<String> {
    let mut all: BTreeSet<_> =
        cpus.iter().filter_map(midr).map(|it| format!("MIDR {it}")).collect();
    all.extend(
        all.is_empty()
            .then(|| identity(cpus.iter().next()?, "")?.split('/').next().map(str::to_owned))
            .flatten(),
    );
    (!all.is_empty()).then(|| Vec::from_iter(all).join("+"))
}
