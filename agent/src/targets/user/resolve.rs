//! Turns the values of `-u` into functions, and says what the counts will leave out.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use anyhow::{Result, anyhow, bail, ensure};

use super::{
    FunctionLookup, UserFunction, UserSpec,
    folded::row_name,
    function::{UNCHECKED, is_unchecked, name_at},
    ifunc,
    inlined::Inlined,
    locate::{Located, LocatedFile, left_out, locate},
    missing,
    neighbours::Neighbours,
    return_sites::{self, Allowance},
    select::{FunctionSelection, select, shown_name},
    spec::FunctionSpec,
    stack_switches,
};
use crate::{
    base::Address,
    symbol::{Binary, ElfSymbol, RealInode},
    targets::{label::with_address, outcome::Judge, pattern::first_few},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct NoRoom(String);

#[derive(Debug, Default)]
pub struct Resolved {
    /// The names within a file are distinct.
    pub functions: Vec<UserFunction>,
    pub notes: Vec<String>,
}

/// Returns each function once, in the order named, and reads each file's debug information once.
pub fn search(specs: &[UserSpec], lookup: &FunctionLookup, judge: Judge) -> Result<Resolved> {
    let (mut resolved, mut binaries) = (Resolved::default(), BTreeMap::new());
    for spec in specs {
        judge(format!("-u {spec}"), resolved.add_in_all_files(spec, &mut binaries, lookup))?;
    }
    for binary in binaries.values() {
        resolved.note_inlining(binary);
    }
    for file in resolved.add_extra_probes(&binaries, lookup) {
        let harm = format!(
            "the Go scheduler of {file} is unknown, so a call that parks would be charged for other goroutines"
        );
        if lookup.force {
            resolved.notes.push(harm);
        } else {
            resolved.functions.retain(|function| !function.is_go || function.file_name != file);
            judge(format!("-u {file}"), Err(anyhow!("{harm}; --force counts it all the same")))?;
        }
    }
    resolved.make_names_distinct();
    let mut said = HashSet::new();
    resolved.notes.retain(|note| said.insert(note.clone()));
    Ok(resolved)
}

impl Resolved {
    fn add_in_all_files(
        &mut self,
        spec: &UserSpec,
        binaries: &mut BTreeMap<RealInode, Arc<Binary>>,
        lookup: &FunctionLookup,
    ) -> Result<()> {
        let Located { files, notes } = locate(&spec.path, lookup.processes)?;
        self.notes.extend(notes);
        let (count, mut failures) = (files.len(), Vec::new());
        for mut file in files {
            file.binary =
                Arc::clone(binaries.entry(file.binary.real_inode()).or_insert(file.binary));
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
                    return Err(missing::explain(binary, text));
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
            .any(|known| known.start == start && Arc::ptr_eq(&known.binary, binary))
    }

    fn push(&mut self, function: UserFunction) {
        if !self.has(&function.binary, function.start) {
            self.functions.push(function);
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
            self.push(function);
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
    fn add_extra_probes(
        &mut self,
        binaries: &BTreeMap<RealInode, Arc<Binary>>,
        lookup: &FunctionLookup,
    ) -> Vec<String> {
        if !self.functions.iter().any(|function| function.has_callees || function.is_go) {
            return Vec::new();
        }
        let files = Neighbours::of(binaries, lookup);
        // A join also traps on paths that skip the call, which can use up much of a budget.
        let allowance =
            Allowance { probes: lookup.return_sites, takes_joins: lookup.is_for_command };
        return_sites::add_to(&mut self.functions, &files, allowance);
        stack_switches::add_to(&mut self.functions, &files)
    }

    fn note_inlining(&mut self, binary: &Arc<Binary>) {
        let inlined = Inlined::of(binary);
        for function in
            self.functions.iter_mut().filter(|function| Arc::ptr_eq(&function.binary, binary))
        {
            let caveat = inlined.caveat(function.start);
            function.inlined = caveat.is_some();
            self.notes.extend(caveat.map(|caveat| format!("{} {caveat}", function.name)));
        }
        if inlined.is_partial {
            self.notes.push(format!(
                "the debug information of {} is too large, split or damaged to show all inlining; \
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
