//! Loads and calls the bundled BPF programs, for the demo and for scripts in guests.

use std::{path::PathBuf, process::Command, thread, time::Duration};

use anyhow::{Result, ensure};
use clap::Parser;
use vm_tests::{
    pin_to_cpu,
    program::{Loaded, Program},
    standin,
    two_maps::TwoMaps,
};

#[derive(Parser)]
enum Task {
    /// Load a program of tests/bpf, pin it as /sys/fs/bpf/NAME and print its id
    Load { name: String },
    /// Call an XDP program an exact number of times
    Run {
        id: u32,
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        calls: u32,
        /// Make the calls on this CPU
        #[arg(long)]
        cpu: Option<usize>,
    },
    /// Make the stand-in for SPE report these patterns, and L1 loads elsewhere
    Plant {
        #[arg(value_name = "FUNCTION=PATTERN", value_parser = parse_rule)]
        rules: Vec<(String, String)>,
    },
    /// Load `two_maps` as `load` does, and make the stand-in for SPE report L1 loads from its map
    /// `hot` and DRAM loads from its map `flows`, each on its own line
    TwoMaps,
    /// Succeed if this kernel accepts a tracing program. Nothing is attached
    CanTrace,
    /// Keep a program busy while the agent counts it
    Demo { agent: PathBuf },
}

fn parse_rule(text: &str) -> Result<(String, String), &'static str> {
    let (function, pattern) = text.split_once('=').ok_or("expected FUNCTION=PATTERN")?;
    Ok((function.to_owned(), pattern.to_owned()))
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Load { name } => {
            let loaded = Loaded::new(&name)?;
            loaded.inner().pin(format!("/sys/fs/bpf/{name}"))?;
            println!("{}", loaded.program()?.id()?);
            Ok(())
        }
        Task::Run { id, calls, cpu } => {
            cpu.map(pin_to_cpu).transpose()?;
            Program::from_id(id)?.run(calls)
        }
        Task::Plant { rules } => {
            let rules: Vec<_> = rules.iter().map(|(name, pattern)| (&**name, &**pattern)).collect();
            standin::plant("1", &rules)
        }
        Task::TwoMaps => {
            let maps = TwoMaps::load()?;
            maps.plant()?;
            maps.pin("/sys/fs/bpf/two_maps")?;
            println!("{}", maps.program()?.id()?);
            Ok(())
        }
        Task::CanTrace => Loaded::aimed_at("tracer", &Program::load("short")?, "short").map(drop),
        Task::Demo { agent } => demo(agent),
    }
}

fn demo(agent: PathBuf) -> Result<()> {
    let program = Program::load("caller")?;
    let mut arguments = format!("stat -b {} -I 1000 --interval-count 3", program.id()?);
    if standin::is_loaded() {
        // Unlike SPE, the stand-in interrupts the program for each sample.
        arguments.push_str(" --spe-period 32768");
        standin::plant(
            "1",
            &[
                ("caller", "1111111111111111111111111111111111111112ssssssssbbbbbbbbbbm"),
                ("bpf_user_rnd_u32", "11111112"),
                ("prandom_u32_state", "1111111111111t223pds"),
            ],
        )?;
    }
    println!("$ spe-agent {arguments}");
    let mut agent = Command::new(agent).args(arguments.split(' ')).spawn()?;
    loop {
        if let Some(status) = agent.try_wait()? {
            ensure!(status.success(), "spe-agent failed ({status})");
            return Ok(());
        }
        program.run(1000)?;
        thread::sleep(Duration::from_millis(50));
    }
}
