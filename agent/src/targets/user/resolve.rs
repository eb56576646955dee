//! Turns the values of `-u` into functions, and says what the counts will leave out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    FunctionLookup, UserFunction, UserPoint, UserPointSpec, UserSpec, alternatives,
    folded::row_name,
    function::{UNCHECKED, is_unchecked, name_at},
    ifunc,
    inlined::Inlined,
    locate::{Located, LocatedFile, left_out, locate},
    missing,
    neighbours::Neighbours,
    point,
    return_sites::{self, Allowance},
    select::{FunctionSelection, select, shown_name},
    spec::FunctionSpec,
    stack_switches,
};
use crate::{
    base::Address,
    disassembly::{Passed, Text},
    symbol::{Binary, ElfSymbol, RealInode},
    targets::{label::with_address, outcome::Judge, pattern::first_few},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NoRoom(String);

#[derive(Debug, Default)]
pub struct Resolved {
    /// The names within a file are distinct. One that was inlined everywhere has a span's points.
    pub functions: Vec<UserFunction>,
    /// What stands for the points of each span that was asked for, if they were found.
    pub spans: Vec<Option<UserFunction>>,
    pub notes: Vec<String>,
}

/// The sides of a span that are in user code.
pub struct UserSpanSpec<'a> {
    /// The flags that ask for the span.
    pub value: String,
    pub name: String,
    pub sides: [Option<&'a UserPointSpec>; 2],
}

type Binaries = BTreeMap<RealInode, Arc<Binary>>;

/// Returns each function once, in the order named, and reads each file's debug information once.
pub fn search(
    specs: &[UserSpec],
    spans: &[UserSpanSpec],
    lookup: &FunctionLookup,
    judge: Judge,
) -> Result<Resolved> {
    let (mut resolved, mut binaries) = (Resolved::default(), BTreeMap::new());
    for spec in specs {
        let added = resolved.add_in_all_files(spec, &mut binaries, lookup).or_else(|error| {
            let Some(moved) = spec.in_libc() else { return Err(error) };
            resolved.add_in_all_files(&moved, &mut binaries, lookup).or(Err(error))?;
            resolved.notes.push(format!("{spec} is now a part of libc, and is counted there"));
            Ok(())
        });
        judge(format!("-u {spec}"), added)?;
    }
    resolved.give_each_entry_one_target();
    for binary in binaries.values() {
        resolved.note_inlining(binary);
    }
    for span in spans {
        let found = resolved.points_of(span, &mut binaries, lookup);
        let (found, result) = found.map_or_else(|error| (None, Err(error)), |it| (it, Ok(())));
        resolved.spans.push(found);
        judge(span.value.clone(), result)?;
    }
    for file in resolved.add_extra_probes(&binaries, lookup) {
        let harm = format!(
            "the Go scheduler of {file} is unknown, so a call that parks would be charged for other goroutines"
        );
        if lookup.force {
            resolved.notes.push(harm);
        } else {
            let is_harmed = |function: &UserFunction| function.is_go && function.file_name == file;
            resolved.functions.retain(|function| !is_harmed(function));
            resolved.spans.iter_mut().for_each(|span| drop(span.take_if(|it| is_harmed(it))));
            judge(format!("-u {file}"), Err(anyhow!("{harm}; --force counts it all the same")))?;
        }
    }
    resolved.make_names_distinct();
    let mut said = HashSet::new();
    resolved.notes.retain(|note| said.insert(note.clone()));
    Ok(resolved)
}

impl Resolved {
    /// The files that `spec` is about. One that has been opened before is shared.
    fn files_of(
        &mut self,
        spec: &UserSpec,
        binaries: &mut Binaries,
        lookup: &FunctionLookup,
    ) -> Result<Vec<LocatedFile>> {
        let Located { mut files, notes } = locate(&spec.path, lookup.processes, lookup.program)?;
        self.notes.extend(notes);
        for LocatedFile { binary, .. } in &mut files {
            *binary = Arc::clone(binaries.entry(binary.real_inode()).or_insert(Arc::clone(binary)));
        }
        Ok(files)
    }

    /// `None` for a span that lies wholly in the kernel.
    fn points_of(
        &mut self,
        span: &UserSpanSpec,
        binaries: &mut Binaries,
        lookup: &FunctionLookup,
    ) -> Result<Option<UserFunction>> {
        let (mut points, mut inlined) = (Vec::new(), false);
        for (side, begins) in span.sides.into_iter().zip([true, false]) {
            let Some(side) = side else { continue };
            for file in self.files_of(&side.spec, binaries, lookup)? {
                let places = side.places(&file).with_context(|| format!("bad point {side}"))?;
                let binary = &file.binary;
                if side.function().is_some() {
                    let (copies, mut places) = (Inlined::of(binary), places.iter());
                    let start = |at: &Passed| Some(binary.extent(at.address())?.start);
                    let caveat = places.find_map(|(at, _)| copies.caveat(start(at)?));
                    inlined |= caveat.is_some();
                    self.notes.extend(caveat.map(|caveat| format!("{side} {caveat}")));
                }
                points.extend(places.into_iter().map(|(passed, semaphore)| UserPoint {
                    binary: Arc::clone(binary),
                    passed,
                    semaphore,
                    begins,
                }));
            }
        }
        let found = UserFunction::of_span(span.name.clone(), points);
        Ok(found.map(|found| UserFunction { inlined, ..found }))
    }

    fn add_in_all_files(
        &mut self,
        spec: &UserSpec,
        binaries: &mut Binaries,
        lookup: &FunctionLookup,
    ) -> Result<()> {
        let files = self.files_of(spec, binaries, lookup)?;
        let (count, mut failures) = (files.len(), Vec::new());
        for file in files {
            let earlier = self.functions.len();
            match (self.add(spec, &file, lookup), file.process.filter(|_| count > 1)) {
                (Ok(()), Some(process)) => {
                    for function in &mut self.functions[earlier..] {
                        function.name = format!("{} [pid {process}]", function.name);
                    }
                }
                (Err(error), Some(process)) if !error.is::<NoRoom>() => {
                    failures.push((process, error));
                }
                (result, _) => result?,
            }
        }
        // One container's copy may be stripped, or of another version.
        if failures.len() == count {
            return Err(failures.remove(0).1);
        }
        self.notes.extend(failures.iter().map(|(process, error)| left_out(*process, error)));
        Ok(())
    }

    fn add(&mut self, spec: &UserSpec, file: &LocatedFile, lookup: &FunctionLookup) -> Result<()> {
        let (binary, room) = (&file.binary, lookup.limit.saturating_sub(self.functions.len()));
        let ensure_room = |starts: &[Address]| {
            let count = starts.iter().filter(|&&start| !self.has(binary, start)).count();
            ensure!(
                count <= room,
                NoRoom(format!(
                    "-u {spec} adds {count} to the targets, and a run takes at most {}; name fewer",
                    lookup.limit
                ))
            );
            Ok(())
        };
        match &spec.function {
            FunctionSpec::Address(start) => {
                ensure_room(&[*start])?;
                self.push(UserFunction::at(Arc::clone(binary), *start, lookup.force)?);
                if is_unchecked(binary, *start) {
                    self.notes.push(format!("-u {spec}: {UNCHECKED}"));
                }
                Ok(())
            }
            FunctionSpec::Name(text) => {
                let selection = select(binary.functions(), text)?;
                if selection.symbols.is_empty() {
                    let is_absent = !missing::has_pieces(binary, text);
                    let points = is_absent.then(|| point::of_inlined(binary, text)).flatten();
                    let points = points.unwrap_or_else(|| Err(missing::explain(binary, text)))?;
                    self.functions.extend(UserFunction::of_span(text.clone(), points));
                    return Ok(());
                }
                let starts = selection.symbols.iter().map(|symbol| symbol.range.start);
                ensure_room(&starts.collect::<Vec<_>>())?;
                if selection.is_glob {
                    self.add_those_that_suit(&selection.symbols, binary, lookup.force)
                } else {
                    self.add_all(&selection, file, lookup.force)
                }
            }
        }
    }

    fn has(&self, binary: &Arc<Binary>, start: Address) -> bool {
        self.functions
            .iter()
            .filter(|known| known.span_points().is_empty())
            .any(|known| known.start == start && Arc::ptr_eq(&known.binary, binary))
    }

    fn push(&mut self, function: UserFunction) {
        if !self.has(&function.binary, function.start) {
            self.functions.push(function);
        }
    }

    /// Takes out the alternatives that are a target by themselves, or an earlier target's.
    fn give_each_entry_one_target(&mut self) {
        let place = |function: &UserFunction| (function.binary.real_inode(), function.start);
        let mut taken: BTreeSet<_> = self.functions.iter().map(place).collect();
        for function in &mut self.functions {
            function.alternatives.retain(|other| taken.insert(place(other)));
        }
    }

    fn add_all(
        &mut self,
        selection: &FunctionSelection,
        file: &LocatedFile,
        force: bool,
    ) -> Result<()> {
        let binary = &file.binary;
        for symbol in &selection.symbols {
            let (name, mut start) = (shown_name(symbol), symbol.range.start);
            if let Some(chosen) = ifunc::implementation(file, start) {
                start = chosen;
                self.notes.push(format!(
                    "{name} is an IFUNC that chose {}; all calls there are counted, under any name",
                    name_at(binary, chosen)
                ));
            }
            let row = row_name(symbol, binary);
            let function = UserFunction::named(row, Arc::clone(binary), start, force)
                .map_err(|refusal| refusal.explain(&name, binary, start))?;
            self.push(alternatives::add(file, symbol.range.start, function)?);
        }
        if !selection.superseded.is_empty() {
            self.notes.push(format!(
                "programs linked against an older {} call {}, which is not counted unless named",
                binary.file_name(),
                first_few(selection.superseded.iter().copied().map(shown_name), ", ")
            ));
        }
        Ok(())
    }

    fn add_those_that_suit(
        &mut self,
        symbols: &[&ElfSymbol],
        binary: &Arc<Binary>,
        force: bool,
    ) -> Result<()> {
        let (mut skipped, mut first_error) = (BTreeMap::<_, Vec<_>>::new(), None);
        for symbol in symbols {
            let (name, start) = (shown_name(symbol), symbol.range.start);
            match UserFunction::named(row_name(symbol, binary), Arc::clone(binary), start, force) {
                Ok(function) => self.push(function),
                Err(refusal) => {
                    first_error.get_or_insert_with(|| refusal.explain(&name, binary, start));
                    skipped.entry(refusal.to_string()).or_default().push(name);
                }
            }
        }
        let count: usize = skipped.values().map(Vec::len).sum();
        if let Some(error) = first_error.filter(|_| count == symbols.len()) {
            bail!("every match is refused, starting with this: {error}");
        }
        for (reason, names) in skipped {
            self.notes.push(format!("skipped {}: {reason}", first_few(names, ", ")));
        }
        Ok(())
    }

    /// Adds probes at return sites and stack switches. Returns Go files with an unknown scheduler.
    fn add_extra_probes(&mut self, binaries: &Binaries, lookup: &FunctionLookup) -> Vec<String> {
        let mut all = self.functions.iter().chain(self.spans.iter().flatten());
        if !all.any(|function| function.has_callees || function.is_go) {
            return Vec::new();
        }
        let files = Neighbours::of(binaries, lookup);
        // A join also traps on paths that skip the call, which can use up much of a budget.
        let allowance =
            Allowance { probes: lookup.return_sites, takes_joins: lookup.is_for_command };
        return_sites::add_to(&mut self.functions, &files, allowance);
        let mut unknown = stack_switches::add_to(&mut self.functions, &files);
        for span in self.spans.iter_mut().flatten() {
            unknown.extend(stack_switches::add_to(std::slice::from_mut(span), &files));
        }
        unknown
    }

    fn note_inlining(&mut self, binary: &Arc<Binary>) {
        let inlined = Inlined::of(binary);
        let functions = self.functions.iter_mut().filter(|it| it.span_points().is_empty());
        for function in functions.filter(|function| Arc::ptr_eq(&function.binary, binary)) {
            let caveat = inlined.caveat(function.start);
            function.inlined = caveat.is_some();
            self.notes.extend(caveat.map(|caveat| format!("{} {caveat}", function.name)));
        }
        if inlined.is_partial {
            self.notes.push(format!(
                "the debug information of {} is too large, incomplete or damaged to show all inlining; \
                 runs of inlined copies are not counted",
                binary.file_name()
            ));
        }
    }

    fn make_names_distinct(&mut self) {
        let key = |function: &UserFunction| (function.file_name.clone(), function.name.clone());
        let mut uses = HashMap::<_, usize>::new();
        for function in &self.functions {
            *uses.entry(key(function)).or_default() += 1;
        }
        for function in self.functions.iter_mut().filter(|function| uses[&key(function)] > 1) {
            function.name = with_address(&function.name, function.start);
        }
    }
}
