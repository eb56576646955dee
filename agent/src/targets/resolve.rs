//! Resolves the values of `-b`, `-k`, `-u`, `--from` and `--to` into the run's targets.

use std::{cell::OnceCell, collections::BTreeSet};

use anyhow::{Context, Error, Result, ensure};

use super::{
    Absent, FunctionLookup, KernelFunction, KernelFunctions, KernelPoint, KernelSpec, MAX_IN_ALL,
    MAX_TARGETS, Span, Spec, SystemCall, Target, TargetKind, ThreadFilter, UserSpec,
    outcome::Judge,
    span::{PointSpec, SpanSpec},
    user::{self, UserSpanSpec},
};
use crate::{
    base::{Process, ProgramId, Slot},
    model::{Label, TargetOwner},
    sys::{bpf::program_ids_after, tracefs},
};

const MOST_RETURN_SITES: usize = 4096;
/// The limit without tracefs, where each uprobe can take the kernel tens of milliseconds to remove.
const MOST_SINGLE_RETURN_SITES: usize = 32;

/// The values of the flags that name targets, as they were typed.
#[derive(Clone, Copy)]
pub struct TargetFlags<'a> {
    pub programs: &'a [String],
    pub kernel: &'a [String],
    pub user: &'a [String],
    pub from: &'a [String],
    pub to: &'a [String],
}

#[derive(Clone, Default, PartialEq)]
pub struct TargetSpecs {
    pub(super) programs: Vec<Spec>,
    pub(super) kernel: Vec<KernelSpec>,
    user: Vec<UserSpec>,
    pub(super) spans: Vec<SpanSpec>,
    /// Whether a name or tag stands for all programs that have it, and need not be unique.
    pub takes_namesakes: bool,
}

#[derive(Default)]
pub struct Targets {
    /// The targets, each once: programs, kernel functions, user functions and spans, in the order given.
    pub list: Vec<Target>,
    /// The function on which the probes for kernel functions are calibrated.
    pub idle_kernel_function: Option<KernelFunction>,
    pub notes: Vec<String>,
    /// Whether the run goes on without a target that the kernel refuses, and targets may come and
    /// go, as in `top` and `serve`.
    pub are_optional: bool,
    /// The programs that only globs matched. If one is refused, the run goes on and says so.
    pub globbed: BTreeSet<Slot>,
}

impl TargetSpecs {
    pub fn parse(TargetFlags { programs, kernel, user, from, to }: TargetFlags) -> Result<Self> {
        let programs = programs.iter().map(|list| Spec::parse_list(list));
        let kernel = kernel.iter().map(|list| KernelSpec::parse_list(list));
        let user = user.iter().map(|text| UserSpec::parse(text)).collect::<Result<Vec<_>>>()?;
        user.iter().try_for_each(UserSpec::require_function)?;
        Ok(Self {
            programs: programs.collect::<Result<Vec<_>>>()?.concat(),
            kernel: kernel.collect::<Result<Vec<_>>>()?.concat(),
            user,
            spans: SpanSpec::parse_all(from, to)?,
            takes_namesakes: false,
        })
    }

    /// Splits the request into one for each kind of target that it has.
    pub fn by_kind(&self) -> Vec<Self> {
        let none = Self { takes_namesakes: self.takes_namesakes, ..Self::default() };
        let mut parts = vec![
            Self { programs: self.programs.clone(), ..none.clone() },
            Self { kernel: self.kernel.clone(), ..none.clone() },
            Self { user: self.user.clone(), ..none.clone() },
            Self { spans: self.spans.clone(), ..none.clone() },
        ];
        parts.retain(|part| *part != none);
        parts
    }

    pub fn values(&self) -> usize {
        self.programs.len() + self.kernel.len() + self.user.len() + self.spans.len()
    }

    pub fn has_user_functions(&self) -> bool {
        self.user_specs().next().is_some()
    }

    /// The values of `-u`, and the points in user code.
    pub(super) fn user_specs(&self) -> impl Iterator<Item = &UserSpec> {
        let points = self.spans.iter().flat_map(|span| &span.sides).filter_map(PointSpec::user);
        self.user.iter().chain(points.map(|point| &point.spec))
    }

    pub fn has_user_functions_of(&self, other: &Self) -> bool {
        other.user_specs().all(|spec| self.user_specs().any(|own| own == spec))
    }

    /// The processes in whose mount namespaces files are looked up. Empty if the agent's will do.
    pub fn viewpoints(&self, filter: &ThreadFilter) -> Vec<Process> {
        if self.has_user_functions() { filter.viewpoints() } else { Vec::new() }
    }

    pub fn resolve(&self, filter: &ThreadFilter, force: bool) -> Result<Targets> {
        self.search(filter, force, &mut |_, result| result)
    }

    /// Like [`Self::resolve`], but goes on past each failure for which `judge` returns `Ok`.
    pub fn search(&self, filter: &ThreadFilter, force: bool, judge: Judge) -> Result<Targets> {
        let mut targets = Targets::default();
        for spec in &self.programs {
            judge(format!("-b {spec}"), targets.add_programs(spec, force, self.takes_namesakes))?;
        }
        let loaded = OnceCell::new();
        let kernel = || match loaded.get() {
            Some(kernel) => Ok(kernel),
            None => KernelFunctions::of_host().map(|kernel| loaded.get_or_init(|| kernel)),
        };
        for spec in &self.kernel {
            let added = match spec.system_calls() {
                Some(pattern) => SystemCall::returning(pattern).and_then(|calls| {
                    calls.into_iter().try_for_each(|it| targets.add_system_call(it))
                }),
                None => targets.add_kernel_functions(kernel()?, spec, force),
            };
            judge(format!("-k {}", spec.without_address()), added)?;
        }
        let mut spans = Vec::new();
        for spec in &self.spans {
            let found =
                targets.kernel_points(spec, kernel).map(|points| spans.push((spec, points)));
            judge(spec.to_string(), found)?;
        }
        let is_in_kernel = |(_, points): &(_, Vec<_>)| !points.is_empty();
        if loaded.get().is_some() || spans.iter().any(is_in_kernel) {
            targets.idle_kernel_function = kernel().ok().and_then(KernelFunctions::idle_function);
        }
        let has_callers = self.has_user_functions() && filter.is_explicit();
        let lookup = FunctionLookup {
            processes: &self.viewpoints(filter),
            force,
            limit: MAX_IN_ALL,
            counted: &if has_callers { filter.candidates() } else { Vec::new() },
            program: filter.program.as_deref(),
            is_for_command: filter.command,
            return_sites: if !self.has_user_functions() || tracefs::takes_uprobes() {
                MOST_RETURN_SITES
            } else {
                MOST_SINGLE_RETURN_SITES
            },
        };
        let explain = |error: Error| match error.downcast_ref() {
            Some(Absent(what)) if filter.has_hidden_viewpoints() => {
                Absent(format!("{what}; {}", ThreadFilter::HIDDEN_VIEWPOINTS)).into()
            }
            _ => error,
        };
        let mut judge = |value, result: Result<()>| judge(value, result.map_err(explain));
        let user_sides = spans.iter().map(|(spec, _)| UserSpanSpec {
            value: spec.to_string(),
            name: spec.name.clone(),
            sides: spec.sides.each_ref().map(PointSpec::user),
        });
        let resolved =
            user::search(&self.user, &user_sides.collect::<Vec<_>>(), &lookup, &mut judge)?;
        targets.notes.extend(resolved.notes);
        for function in resolved.functions {
            let label = Label::of_user(&function);
            let code = match function.span_points() {
                [] => TargetKind::User(function),
                _ => TargetKind::Span(Span { kernel: Vec::new(), user: Some(function) }),
            };
            targets.add(Target { label, reload_tracker: None, code })?;
        }
        for ((spec, kernel), user) in spans.into_iter().zip(resolved.spans) {
            if user.is_some() == spec.sides.iter().any(|side| side.user().is_some()) {
                let (label, code) =
                    (Label::new(&spec.name, TargetOwner::Span), Span { kernel, user });
                targets.add(Target {
                    label,
                    reload_tracker: None,
                    code: TargetKind::Span(code),
                })?;
            }
        }
        Ok(targets)
    }
}

impl Targets {
    fn add_programs(&mut self, spec: &Spec, force: bool, takes_namesakes: bool) -> Result<()> {
        let programs = spec.open(force, takes_namesakes, &mut self.notes)?;
        let mut newest = programs.iter().fold(ProgramId(0), |id, program| id.max(program.info.id));
        if programs.len() > MAX_TARGETS {
            // Matching programs beyond the limit were not opened, and must not pass for reloads.
            newest = program_ids_after(newest).last().unwrap_or(newest);
        }
        programs.into_iter().try_for_each(|program| {
            let (label, reload_tracker) =
                (program.label.clone(), spec.reload_tracker(&program, newest));
            let code = TargetKind::Program(program);
            let known = self.list.iter().position(|earlier| earlier.code.is_same(&code));
            let slot = Slot(known.unwrap_or(self.list.len()) as u32);
            self.add(Target { label, code, reload_tracker })?;
            if !spec.is_glob() {
                self.globbed.remove(&slot);
            } else if known.is_none() {
                self.globbed.insert(slot);
            }
            Ok(())
        })
    }

    fn add_kernel_functions(
        &mut self,
        kernel: &KernelFunctions,
        spec: &KernelSpec,
        force: bool,
    ) -> Result<()> {
        let (functions, notes) = kernel.resolve(spec, MAX_TARGETS, force)?;
        self.notes.extend(notes);
        functions.into_iter().try_for_each(|function| {
            let label = Label::of_kernel(&function);
            self.add(Target { label, reload_tracker: None, code: TargetKind::Kernel(function) })
        })
    }

    fn add_system_call(&mut self, call: SystemCall) -> Result<()> {
        let label = Label::new(format!("sys:{}", call.name), TargetOwner::SystemCall);
        let code = TargetKind::Span(Span::of_system_call(call));
        self.add(Target { label, reload_tracker: None, code })
    }

    fn kernel_points<'a>(
        &mut self,
        spec: &SpanSpec,
        kernel: impl Fn() -> Result<&'a KernelFunctions>,
    ) -> Result<Vec<(KernelPoint, bool)>> {
        let mut points = Vec::new();
        for (side, begins) in spec.sides.iter().zip([true, false]) {
            let (found, notes) =
                KernelPoint::resolve(side, &kernel).with_context(|| format!("bad point {side}"))?;
            self.notes.extend(notes);
            points.extend(found.into_iter().map(|point| (point, begins)));
        }
        Ok(points)
    }

    pub fn add(&mut self, mut target: Target) -> Result<()> {
        if self.list.iter().any(|earlier| earlier.code.is_same(&target.code)) {
            return Ok(());
        }
        let has_own_probes = |it: &&Target| {
            !matches!(it.code, TargetKind::User(_))
                && !it.code.span().is_some_and(Span::is_of_system_calls)
        };
        ensure!(
            self.list.iter().chain([&target]).filter(has_own_probes).count() <= MAX_TARGETS,
            "one run takes at most {MAX_TARGETS} targets; name fewer, or narrow the globs"
        );
        ensure!(
            self.list.len() < MAX_IN_ALL,
            "one run takes at most {MAX_IN_ALL} targets with user functions and system calls; name fewer"
        );
        // The two would share a trap or a trampoline, whose cost would be taken out twice.
        for function in target.code.span().into_iter().flat_map(Span::functions) {
            let (name, code) = (&function.name, TargetKind::Kernel(function.clone()));
            ensure!(
                !self.list.iter().any(|earlier| earlier.code.is_same(&code)),
                "{name} cannot be both a target and a span's point; in place of -k, write \
                 --from k:{name} --to kr:{name}"
            );
        }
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

impl TargetKind {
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
                (a.binary.real_inode(), a.start) == (b.binary.real_inode(), b.start)
            }
            (Self::Span(a), Self::Span(b)) => a.is_same(b),
            _ => false,
        }
    }
}
