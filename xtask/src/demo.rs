//! Shows the main job on a bundled BPF program.

use std::{process::Command, thread};

use anyhow::{Result, ensure};

use crate::{
    arch::Arch,
    cross, host,
    run::{Run, cargo},
    vm::{Guest, Kernel},
};

pub fn run() -> Result<()> {
    eprintln!("xtask: building; the first run takes a few minutes");
    let obstacle = if nix::unistd::geteuid().is_root() {
        if can_trace()? {
            let programs = cross::build_for_demo(Arch::HOST)?;
            return Command::new(&programs.workload).arg("demo").arg(&programs.agent).run();
        }
        "This host's kernel refuses tracing programs"
    } else {
        "Probes need root on this host"
    };
    let guest = Guest { exact: true, spe: true, ..Guest::new(Arch::Arm64, Kernel::DEFAULT) };
    // The stand-in needs the compiler too.
    cross::c_libraries(Arch::Arm64)?;
    let programs = thread::scope(|scope| {
        let downloads = scope.spawn(|| guest.prepare());
        let programs = cross::build_for_demo(Arch::Arm64);
        downloads.join().expect("preparing does not panic").and(programs)
    })?;
    println!(
        "{obstacle}, so the demo runs in an emulated arm64 guest.\n\
         Its memory levels are planted by a stand-in for SPE, and come from no hardware.\n"
    );
    let status =
        guest.run(&programs, &[], "spe-workload demo spe-agent", &mut std::io::stdout())?;
    ensure!(status == 0, "the demo failed with status {status}");
    Ok(())
}

/// Asks the kernel with a small, unoptimized program, so that a refusal wastes little.
fn can_trace() -> Result<bool> {
    const WORKLOAD: [&str; 4] = ["--quiet", "--locked", "--package=vm-tests", "--bin=spe-workload"];
    host::install(&host::BUILD_PACKAGES)?;
    cargo().arg("build").args(WORKLOAD).run()?;
    Ok(cargo().arg("run").args(WORKLOAD).arg("can-trace").read().is_ok())
}
