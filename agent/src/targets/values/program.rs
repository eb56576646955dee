//! A query as the probes run it for one target, whose types say how to read its values.

use std::{cell::OnceCell, sync::Arc};

use agent_common::threads::{ARGUMENTS, Fetch, FetchSource, RowKey, SlowDetail, Test};
use anyhow::{Context, Result, bail, ensure};

use super::{
    access::fetch_of,
    condition::{Constant, FilterComparison},
    format::ValueFormat,
    query::CallQuery,
    value::{CallValue, ValueForm, ValueOrigin},
    verdicts::{self, Verdicts},
};
use crate::{
    base::{
        demangle::LinkerName,
        types::{IntegerType, Prototype, TypeId, TypeKind, TypeMember, TypeSource},
    },
    disassembly::keeps_arguments,
    symbol::{Binary, DwarfTypes},
    sys::bpf::KernelBtf,
    targets::TargetKind,
};

#[derive(Clone, Debug, Default)]
pub struct CallProgram {
    pub fetches: Vec<Fetch>,
    pub tests: Vec<Test>,
    formats: Vec<ValueFormat>,
    /// How a slow call's arguments and result are shown, as far as they can be read.
    arguments: Vec<(Fetch, ValueFormat)>,
    result: Option<(Fetch, ValueFormat)>,
}

/// Keeps the types that were read last, since targets of one file come together.
#[derive(Default)]
pub struct CallTypes {
    kernel: OnceCell<Option<KernelBtf>>,
    user: Option<(Arc<Binary>, Option<DwarfTypes>)>,
}

/// What is known of a target's registers.
#[derive(Default)]
pub(super) struct Signature<'a> {
    /// `None` if each register is taken for a number.
    typed: Option<(&'a dyn TypeSource, Vec<TypeKind>, Option<TypeKind>)>,
    is_variadic: bool,
    /// Why no argument can be read, and why no result.
    obstacles: [Option<&'static str>; 2],
    verdicts: Option<Verdicts>,
    in_kernel: bool,
}

struct NoTypes;

impl TypeSource for NoTypes {
    fn kind(&self, _: TypeId) -> TypeKind {
        TypeKind::Other
    }

    fn members(&self, _: TypeId) -> Vec<TypeMember> {
        Vec::new()
    }
}

impl CallTypes {
    pub fn program(&mut self, query: &CallQuery, code: &TargetKind) -> Result<CallProgram> {
        let needs_types = query.keeps_calls || query.fetched.iter().any(CallValue::is_register);
        let mut plain = Signature {
            in_kernel: code.user().is_none() && code.span().is_none(),
            ..Signature::default()
        };
        let btf = || self.kernel.get_or_init(KernelBtf::of_host).as_ref();
        let by_prototype = |plain: &Signature<'_>, types: &dyn TypeSource, prototype| {
            CallProgram::new(
                query,
                &Signature {
                    obstacles: plain.obstacles,
                    in_kernel: plain.in_kernel,
                    ..Signature::of(types, &prototype)
                },
            )
        };
        let found = match code {
            TargetKind::Span(span) => {
                ensure!(
                    !query.is_by(ValueOrigin::Caller),
                    "spans, system calls and inlined functions have no caller; leave out --by caller"
                );
                let none = "a span or an inlined function has no arguments and no result";
                plain.obstacles = [(!span.is_one_system_call()).then_some(none); 2];
                None
            }
            _ if !needs_types => None,
            TargetKind::Program(program) if program.is_subprogram() => None,
            TargetKind::Program(program) => {
                let context =
                    verdicts::context_of(program.info.kind).and_then(|name| btf()?.structure(name));
                let (types, context) =
                    context.map_or((&NoTypes as _, None), |(types, id)| (types, Some(id)));
                let result = TypeKind::Integer(IntegerType { bits: 32, is_signed: true });
                plain.typed = Some((types, vec![TypeKind::Pointer(context)], Some(result)));
                plain.verdicts = Verdicts::of(program.info.kind);
                None
            }
            TargetKind::Kernel(function) => {
                btf().filter(|_| !function.is_duplicate).and_then(|btf| {
                    btf.with_prototype(function.module.as_deref(), &function.name, |types, it| {
                        by_prototype(&plain, types, it)
                    })
                })
            }
            TargetKind::User(function) => {
                let binary = &function.binary;
                let is_kept = (function.implementations())
                    .all(|it| keeps_arguments(&**binary, it.start, it.entry.address));
                plain.obstacles[0] = (!is_kept).then_some(
                    "its first instruction takes no probe, and may change the arguments",
                );
                self.user.take_if(|(known, _)| !Arc::ptr_eq(known, binary));
                let (_, types) =
                    self.user.get_or_insert_with(|| (Arc::clone(binary), binary.types()));
                // The compiler passes a clone other arguments than its source has.
                let is_whole = binary
                    .functions_at(function.start)
                    .iter()
                    .all(|it| LinkerName::parse(&it.name).suffix.is_empty());
                types.as_ref().filter(|_| is_whole).and_then(|it| {
                    it.with_prototype(function.start, |types, it| by_prototype(&plain, types, it))
                })
            }
        };
        found.unwrap_or_else(|| CallProgram::new(query, &plain))
    }
}

impl<'a> Signature<'a> {
    pub(super) fn of(types: &'a dyn TypeSource, prototype: &Prototype) -> Self {
        let parameters = prototype.parameters.iter().map(|&id| types.kind(id)).collect();
        let known = Some((types, parameters, prototype.result.map(|id| types.kind(id))));
        Self { typed: known, is_variadic: prototype.is_variadic, ..Self::default() }
    }

    /// The type in a value's register, if that is known.
    fn root(&self, origin: ValueOrigin) -> Result<Option<(&dyn TypeSource, TypeKind)>> {
        if let Some(obstacle) = self.obstacles[usize::from(origin == ValueOrigin::Result)] {
            bail!(obstacle);
        }
        let Some((types, parameters, result)) = &self.typed else { return Ok(None) };
        let is_one_register = |kind: &TypeKind| {
            matches!(
                kind,
                TypeKind::Pointer(_) | TypeKind::Integer(IntegerType { bits: ..=64, .. })
            )
        };
        let ValueOrigin::Argument(number) = origin else {
            let result = result.context("the function returns nothing")?;
            ensure!(is_one_register(&result), "its result is no whole number and no pointer");
            return Ok(Some((*types, result)));
        };
        ensure!(
            number < parameters.len() || self.is_variadic,
            "the function takes only {} arguments",
            parameters.len()
        );
        // x86 may pass the place for such a result as a hidden first argument.
        let may_shift =
            cfg!(target_arch = "x86_64") && matches!(result, Some(TypeKind::Composite(_)));
        ensure!(
            parameters.iter().take(number + 1).all(is_one_register) && !may_shift,
            "a struct or a floating-point number is passed by value, so the registers are not in the order of the arguments"
        );
        Ok(parameters.get(number).map(|&kind| (*types, kind)))
    }

    fn read(&self, value: &CallValue) -> Result<(Fetch, ValueFormat)> {
        let source = match value.origin {
            ValueOrigin::Argument(number) => FetchSource::argument(number),
            ValueOrigin::Result => FetchSource::RESULT,
            ValueOrigin::Process | ValueOrigin::Caller => FetchSource::PROCESS,
            ValueOrigin::Thread => FetchSource::THREAD,
            ValueOrigin::Comm => FetchSource::COMM,
            ValueOrigin::Cgroup => FetchSource::CGROUP,
        };
        let root = value.is_register().then(|| self.root(value.origin)).transpose()?.flatten();
        let fetch = Fetch { source, in_kernel: self.in_kernel.into(), ..fetch_of(value, root)? };
        let is_signed = fetch.is_signed != 0;
        let format = match (value.form, self.verdicts) {
            _ if value.origin == ValueOrigin::Comm => ValueFormat::Comm,
            (ValueForm::String, _) => ValueFormat::String,
            (ValueForm::Log2, _) => ValueFormat::Log2 { is_signed },
            (_, Some(verdicts)) if *value == CallValue::of(ValueOrigin::Result) => {
                ValueFormat::Verdict(verdicts)
            }
            (ValueForm::Number, _) => ValueFormat::Number { is_signed },
        };
        Ok((fetch, format))
    }
}

impl CallProgram {
    pub(super) fn new(query: &CallQuery, signature: &Signature<'_>) -> Result<Self> {
        let mut program = Self::default();
        for (index, value) in query.fetched.iter().enumerate() {
            let (fetch, format) =
                signature.read(value).with_context(|| format!("cannot read {value}"))?;
            program.fetches.push(Fetch { place: query.place(index) as u32, ..fetch });
            program.formats.push(format);
        }
        for comparison in &query.comparisons {
            let test = program.test(query, comparison);
            program
                .tests
                .push(test.with_context(|| format!("cannot compare {}", comparison.value))?);
        }
        let plain = |origin| signature.read(&CallValue::of(origin)).ok();
        program.arguments =
            (0..ARGUMENTS).map_while(|it| plain(ValueOrigin::Argument(it))).collect();
        program.result = plain(ValueOrigin::Result);
        Ok(program)
    }

    /// The same work for calibration's targets, which have no pointers to follow.
    #[must_use]
    pub fn without_loads(&self) -> Self {
        let plain = |&fetch| Fetch { loads: 0, is_string: 0, ..fetch };
        Self { fetches: self.fetches.iter().map(plain).collect(), ..self.clone() }
    }

    fn test(&self, query: &CallQuery, comparison: &FilterComparison) -> Result<Test> {
        let FilterComparison { value, mask, holds_for, constant, next } = comparison;
        let index = query.index_of(value);
        let fetch = self.fetches[index];
        let mut test = Test {
            mask: mask.map_or(u64::MAX, |mask| mask as u64),
            fetch: index as u32,
            place: fetch.place,
            words: value.words() as u32,
            holds_for: *holds_for,
            next: *next,
            ..Test::default()
        };
        match constant {
            Constant::String(string) => {
                bytemuck::bytes_of_mut(&mut test.constant)[..string.len()]
                    .copy_from_slice(string.as_bytes());
            }
            &Constant::Number(number) => {
                let (is_signed, bits) =
                    (fetch.is_signed != 0 && mask.is_none(), u64::BITS - fetch.right);
                let lowest = if is_signed { -(1i128 << (bits - 1)) } else { 0 };
                let highest = lowest + (1 << bits) - 1;
                ensure!(
                    (lowest..=highest).contains(&number),
                    "it is from {lowest} to {highest}; compare it with such a number, or cast it"
                );
                (test.constant[0], test.sign) = (number as u64, u64::from(is_signed) << 63);
            }
        }
        Ok(test)
    }

    /// One of the query's keys, other than the caller. `None` if it could not be read.
    pub fn text(&self, query: &CallQuery, value: &CallValue, key: &RowKey) -> Option<String> {
        let index = query.index_of(value);
        let words = &key.values[query.place(index)..][..value.words()];
        (key.unreadable >> index & 1 == 0).then(|| self.formats[index].text(words))
    }

    /// A slow call's arguments, and its result.
    pub fn registers(&self, call: &SlowDetail) -> (Vec<String>, Option<String>) {
        let text = |((fetch, format), word): (&(Fetch, ValueFormat), u64)| {
            format.text(&[fetch.number_of(word)])
        };
        let result = self.result.as_ref().zip((call.has_result != 0).then_some(call.result));
        (self.arguments.iter().zip(call.arguments).map(text).collect(), result.map(text))
    }
}
