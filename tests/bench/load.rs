//! The calls that are timed.

use std::{any::type_name_of_val, env, fs, hint::black_box, os::unix::process::parent_id};

use anyhow::{Context, Result, bail, ensure};
use libbpf_rs::{
    ProgramInput,
    query::{ProgInfoIter, ProgInfoQueryOptions},
};
use vm_tests::program::{Loaded, Program};

use crate::{
    case::Load,
    switch,
    timing::{self, Average, BATCH_CALLS},
};

const RET: [u8; 4] = 0xd65f_03c0u32.to_le_bytes();
pub const GETPPID: &str =
    if cfg!(target_arch = "aarch64") { "__arm64_sys_getppid" } else { "__x64_sys_getppid" };

pub enum Workload {
    Program { loaded: Loaded, name: &'static str },
    KernelFunction,
    UserFunction,
    Switches { inside_target: bool },
}

pub struct Timed {
    pub per_call: f64,
    /// How many calls a tool should have seen.
    pub target_calls: u64,
}

impl Workload {
    pub fn new(load: Load) -> Result<Self> {
        let program = |name| Ok(Self::Program { loaded: Loaded::new(name)?, name });
        match load {
            Load::ShortProgram => program("short"),
            Load::CallingProgram => program("caller"),
            Load::KernelFunction => Ok(Self::KernelFunction),
            Load::UserFunction => Ok(Self::UserFunction),
            Load::SwitchOutside => Ok(Self::Switches { inside_target: false }),
            Load::SwitchInside => Ok(Self::Switches { inside_target: true }),
        }
    }

    /// The agent's flags for it. `-a` keeps the agent's command from becoming a filter.
    pub fn target(&self) -> Result<String> {
        let user = |name| Ok(format!("-a -u {}:{name}", env::current_exe()?.display()));
        match self {
            Self::Program { .. } => Ok(format!("-b {}", self.program()?.0.id()?)),
            Self::KernelFunction | Self::Switches { inside_target: false } => {
                Ok(format!("-a -k {GETPPID}"))
            }
            Self::UserFunction => user(type_name_of_val(&user_function)),
            Self::Switches { inside_target: true } => user(type_name_of_val(&switch::enclose)),
        }
    }

    /// The BPF program and its name.
    pub fn program(&self) -> Result<(Program, &'static str)> {
        let Self::Program { loaded, name } = self else { bail!("the load is no BPF program") };
        Ok((loaded.program()?, name))
    }

    pub fn time(&self, average: Average) -> Result<Timed> {
        if let Self::Switches { inside_target } = *self {
            let target_calls = if inside_target { switch::THREADS } else { 0 };
            return Ok(Timed { per_call: switch::time(average)?, target_calls });
        }
        let mut target_calls = 0;
        let per_call = average.of(|| {
            target_calls += u64::from(BATCH_CALLS);
            self.call(BATCH_CALLS)
        })?;
        Ok(Timed { per_call, target_calls })
    }

    /// Makes this many calls, and returns the nanoseconds that each took.
    pub fn call(&self, calls: u32) -> Result<f64> {
        let repeat = |function: fn() -> u32| {
            timing::per_call(calls, || (0..calls).for_each(|_| _ = black_box(function)()))
        };
        match self {
            // The kernel times its own loop, which leaves out the system call.
            Self::Program { loaded, .. } => {
                let input =
                    ProgramInput { data_in: Some(&[0; 64]), repeat: calls, ..Default::default() };
                Ok(loaded.inner().test_run(input)?.duration.as_nanos() as f64)
            }
            Self::KernelFunction => Ok(repeat(parent_id)),
            Self::UserFunction => Ok(repeat(user_function)),
            Self::Switches { .. } => bail!("a context switch is no call"),
        }
    }

    /// The instructions up to the first return. That is one call's worth, if nothing branches.
    pub fn jitted_instructions(&self) -> Result<usize> {
        ensure!(cfg!(target_arch = "aarch64"), "only arm64 code can be counted");
        let id = self.program()?.0.id()?;
        let options = ProgInfoQueryOptions::default().include_jited_prog_insns(true);
        let info = ProgInfoIter::with_query_opts(options).find(|info| info.id == id);
        let code = info.context("the program is gone")?.jited_prog_insns;
        Ok(code.chunks(4).position(|word| word == RET).context("the program never returns")? + 1)
    }
}

/// Those of its first instruction and of its return in this program's file, on arm64.
pub fn user_function_offsets() -> Result<[usize; 2]> {
    let (address, maps) =
        (user_function as *const () as usize, fs::read_to_string("/proc/self/maps")?);
    let entry = maps.lines().find_map(|line| {
        let fields: Vec<_> = line.split([' ', '-']).filter(|field| !field.is_empty()).collect();
        let hex = |field: &str| usize::from_str_radix(field, 16).ok();
        let (start, end, offset) =
            (hex(fields[0])?, hex(fields[1])?, hex(line.split(' ').nth(2)?)?);
        (start..end).contains(&address).then(|| address - start + offset)
    });
    let (entry, file) =
        (entry.context("the function is not mapped")?, fs::read(env::current_exe()?)?);
    let length = file[entry..].chunks(RET.len()).position(|word| word == RET);
    Ok([entry, entry + RET.len() * length.context("the function never returns")?])
}

/// Like most functions, it starts by making a frame, which a uprobe has to step over.
#[inline(never)]
fn user_function() -> u32 {
    black_box(0)
}
