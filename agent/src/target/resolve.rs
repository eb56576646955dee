//! From the values of `-b`, `-k` and `-u` to the run's targets.

use anyhow::{Result, ensure};

use super::{
    Code, Kernel, KernelFunction, KernelSpec, Label, Lookup, MAX_TARGETS, Process, Spec, Target,
    UserSpec, user,
};

/// A function of two instructions, which the kernel calls when a tracing program is tested.
const IDLE_KERNEL_FUNCTION: &str = "bpf_fentry_test1";

pub struct Request {
    programs: Vec<Spec>,
    kernel: Vec<KernelSpec>,
    user: Vec<UserSpec>,
}

#[derive(Default)]
pub struct Targets {
    /// In the order given, programs first and user functions last, each once.
    pub list: Vec<Target>,
    /// What probes on kernel functions are calibrated on.
    pub idle_kernel_function: Option<KernelFunction>,
    pub notes: Vec<String>,
    /// Whether nobody named them, so that the run goes on without one that the kernel refuses.
    pub are_optional: bool,
}

impl Request {
    pub fn parse(programs: &[String], kernel: &[String], user: &[String]) -> Result<Self> {
        let programs = programs.iter().map(|list| Spec::parse_list(list));
        let kernel = kernel.iter().map(|list| KernelSpec::parse_list(list));
        Ok(Self {
            programs: programs.collect::<Result<Vec<_>>>()?.concat(),
            kernel: kernel.collect::<Result<Vec<_>>>()?.concat(),
            user: user.iter().map(|text| UserSpec::parse(text)).collect::<Result<_>>()?,
        })
    }

    /// User files are looked for as `processes` see them.
    pub fn resolve(&self, processes: &[Process], force: bool) -> Result<Targets> {
        let mut targets = Targets::default();
        for spec in &self.programs {
            for program in spec.open(force)? {
                let (label, follower) = (program.label.clone(), spec.follower(&program));
                targets.add(Target { label, follower, code: Code::Program(program) })?;
            }
        }
        if !self.kernel.is_empty() {
            let kernel = Kernel::of_host()?;
            for spec in &self.kernel {
                let (functions, notes) = kernel.resolve(spec, MAX_TARGETS, force)?;
                targets.notes.extend(notes);
                for function in functions {
                    let label = Label::of_kernel(&function);
                    targets.add(Target { label, follower: None, code: Code::Kernel(function) })?;
                }
            }
            let idle = kernel.resolve(&KernelSpec::parse_list(IDLE_KERNEL_FUNCTION)?[0], 1, false);
            targets.idle_kernel_function = idle.ok().and_then(|(mut found, _)| found.pop());
        }
        let resolved =
            user::resolve_all(&self.user, &Lookup { processes, force, limit: MAX_TARGETS })?;
        targets.notes.extend(resolved.notes);
        for function in resolved.functions {
            let label = Label::of_user(&function);
            targets.add(Target { label, follower: None, code: Code::User(function) })?;
        }
        Ok(targets)
    }
}

impl Targets {
    fn add(&mut self, mut target: Target) -> Result<()> {
        if self.list.iter().any(|earlier| earlier.code.is_same(&target.code)) {
            return Ok(());
        }
        ensure!(
            self.list.len() < MAX_TARGETS,
            "one run takes at most {MAX_TARGETS} targets; name fewer, or narrow the globs"
        );
        // Two files can have one name, and rows are told apart by their labels alone.
        let name = target.label.name.clone();
        for number in 2.. {
            if self.list.iter().all(|earlier| earlier.label != target.label) {
                break;
            }
            target.label.name = format!("{name}#{number}");
        }
        self.list.push(target);
        Ok(())
    }
}

impl Code {
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Program(a), Self::Program(b)) => {
                (a.info.id, a.function()) == (b.info.id, b.function())
            }
            (Self::Kernel(a), Self::Kernel(b)) => {
                a.code == b.code
                    && (a.code.is_some() || (&a.name, &a.module) == (&b.name, &b.module))
            }
            (Self::User(a), Self::User(b)) => {
                (a.binary.identity(), a.start) == (b.binary.identity(), b.start)
            }
            _ => false,
        }
    }
}
