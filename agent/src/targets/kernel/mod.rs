//! The functions of the kernel and its modules, as `-k` names them.

mod dispatch;
mod hazard;
mod limits;
mod matching;
mod spec;
#[cfg(test)]
mod tests;

use std::{
    cell::{OnceCell, RefCell},
    ops::Range,
};

use anyhow::{Context, Result, bail, ensure};
use hashbrown::HashMap;
use hazard::{Anchor, Hazard, Hazards};
use limits::{Blacklist, Obstacle, Traceable};
pub use spec::KernelSpec;

use super::Pattern;
use crate::{
    base::Address,
    symbol::kallsyms::{Families, Kallsyms, KallsymsEntry, SymbolRole, Unreadable},
    sys::bpf::{BtfFunction, KernelBtf},
};

/// A glob that exceeds the limit by more than this is refused without waiting for ftrace's list.
const MOST_SKIPPED: usize = 2048;

#[derive(Clone, Debug)]
pub struct KernelFunction {
    pub name: String,
    /// All the symbols at its address. Other tools may know it by any of them.
    pub aliases: Vec<String>,
    pub module: Option<String>,
    /// The function's addresses, or `None` if the kernel hides them.
    pub code: Option<Range<Address>>,
    /// Its unlikely blocks, where the compiler has moved them away.
    pub cold: Vec<Range<Address>>,
    /// Another symbol has this name, so the kernel cannot find the function by it.
    pub is_duplicate: bool,
    /// Some callers have its beginning inlined, so their calls bypass the probes.
    pub inlined: bool,
    /// Present only where fentry would hit exactly this function.
    pub btf: Option<BtfFunction>,
}

impl KernelFunction {
    pub fn serves_interrupts(&self) -> bool {
        dispatch::serves_interrupts(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probeable {
    Yes,
    /// ftrace does not list it. Whether a kprobe can attach depends on the kernel's build.
    NotListed,
    /// ftrace's list cannot be read.
    Unknown,
    No(Obstacle),
}

/// A row of `spe-agent list functions`.
pub struct ListedFunction<'a> {
    pub address: Option<Address>,
    pub name: &'a str,
    pub module: Option<&'a str>,
    pub probeable: Probeable,
}

/// What the kernel says of its functions. Each source is slow, and is read at most once.
pub struct KernelFunctions {
    table: Kallsyms,
    blacklist: Blacklist,
    /// Whether ftrace can call a BPF trampoline at all, which arm64 cannot before Linux 6.4.
    has_fentry: bool,
    traceable: OnceCell<Option<Traceable>>,
    btf: OnceCell<Option<KernelBtf>>,
    hazards: Hazards,
    /// The functions that are anchors because of a parameter's type, by module and then by name.
    typed_anchors: RefCell<HashMap<String, HashMap<String, Anchor>>>,
    /// The kallsyms index of the one helper that `--force` has allowed.
    forced: OnceCell<usize>,
}

impl KernelFunctions {
    pub fn of_host() -> Result<Self> {
        let table = Kallsyms::of_host()
            .ok()
            .filter(|table| table.iter().next().is_some())
            .context(Unreadable)?;
        Ok(Self::new(table, Blacklist::of_host()))
    }

    fn new(table: Kallsyms, blacklist: Blacklist) -> Self {
        let has_fentry = table.iter().any(|entry| &*entry.name == "register_ftrace_direct");
        Self {
            hazards: Hazards::new(&table),
            has_fentry,
            table,
            blacklist,
            traceable: OnceCell::new(),
            btf: OnceCell::new(),
            typed_anchors: RefCell::default(),
            forced: OnceCell::new(),
        }
    }

    /// Returns between one and `limit` functions, and notes for the user. `force` allows one of the
    /// helpers that the probes call, but not through a glob.
    pub fn resolve(
        &self,
        spec: &KernelSpec,
        limit: usize,
        force: bool,
    ) -> Result<(Vec<KernelFunction>, Vec<String>)> {
        let matches = matching::select(&self.table, spec)?;
        let fits = |count: usize, slack: usize| {
            ensure!(
                count <= limit.saturating_add(slack),
                "{spec} matches {count} kernel functions, and a run takes at most {limit}; narrow it"
            );
            Ok(())
        };
        fits(matches.len(), MOST_SKIPPED)?;
        let families = self.table.families(&matches);
        let (taken, notes) = if spec.is_glob() {
            self.sift_glob(spec, matches, &families)?
        } else {
            self.sift_named(matches, &families, force)?
        };
        fits(taken.len(), 0)?;
        Ok((taken.iter().map(|entry| self.describe(entry, &families)).collect(), notes))
    }

    /// A function of two instructions, which the kernel calls when a tracing program is tested.
    pub fn idle_function(&self) -> Option<KernelFunction> {
        let name = KernelSpec::parse_list("bpf_fentry_test1").ok()?;
        self.resolve(&name[0], 1, false).ok()?.0.pop()
    }

    pub fn has_module(&self, module: &str) -> bool {
        let module = spec::module_pattern(module);
        self.table.iter().any(|entry| !entry.is_bpf() && module.matches(entry.owner()))
    }

    /// The matching functions, sorted by name. BPF code is left out: `-b` names it differently.
    pub fn list(&self, module: Option<&str>, name: &Pattern) -> Vec<ListedFunction<'_>> {
        let module = module.map(spec::module_pattern);
        let mut found: Vec<_> = (self.table.iter())
            .filter(|entry| entry.is_callable() && !entry.is_bpf())
            .filter(|entry| module.as_ref().is_none_or(|module| module.matches(entry.owner())))
            .filter(|entry| matching::is_named(entry, name))
            .collect();
        found.sort_by_key(|entry| &entry.name);
        let families = self.table.families(&found);
        let rows = found.iter().map(|entry| ListedFunction {
            address: entry.address,
            name: &entry.name,
            module: entry.module.as_deref(),
            probeable: self.probeable(entry, &families),
        });
        rows.collect()
    }

    /// Keeps only those matches of a glob that are likely to attach.
    fn sift_glob<'a>(
        &'a self,
        spec: &KernelSpec,
        mut matches: Vec<&'a KallsymsEntry>,
        families: &Families<'a>,
    ) -> Result<(Vec<&'a KallsymsEntry>, Vec<String>)> {
        let all = matches.len();
        matches.retain(|entry| match self.probeable(entry, families) {
            Probeable::Yes => true,
            Probeable::Unknown => !self.blacklist.contains(entry),
            Probeable::NotListed | Probeable::No(_) => false,
        });
        ensure!(
            !matches.is_empty(),
            "nothing that {spec} matches can be traced; `spe-agent list functions '{spec}'` says why"
        );
        let skipped = all - matches.len();
        let note = (skipped > 0)
            .then(|| format!("{spec}: skipped {skipped} of {all}, which cannot be traced"));
        Ok((matches, note.into_iter().collect()))
    }

    /// Keeps the copies of a named function that can be probed, and fails only if there are none.
    fn sift_named<'a>(
        &'a self,
        mut matches: Vec<&'a KallsymsEntry>,
        families: &Families<'a>,
        force: bool,
    ) -> Result<(Vec<&'a KallsymsEntry>, Vec<String>)> {
        let mut refusals = Vec::new();
        matches.retain(|entry| {
            let Some(obstacle) = self.obstacle(entry, families) else { return true };
            if force && obstacle == Obstacle::Unsafe(Hazard::Helper) && self.may_force(entry) {
                return true;
            }
            let (name, remedy) = (&entry.name, obstacle.remedy());
            refusals.push(format!("cannot probe {name}: {obstacle}; {remedy}"));
            false
        });
        match refusals.first() {
            Some(refusal) if matches.is_empty() => bail!("{refusal}"),
            _ => Ok((matches, refusals)),
        }
    }

    /// Allows only one helper a run: probes on several would trigger each other in every order.
    fn may_force(&self, entry: &KallsymsEntry) -> bool {
        let place = self.table.place(&self.table.aliases(entry)[0]);
        *self.forced.get_or_init(|| place) == place
    }

    fn probeable<'a>(&'a self, entry: &'a KallsymsEntry, families: &Families<'a>) -> Probeable {
        match (self.obstacle(entry, families), self.is_traceable(entry)) {
            (Some(obstacle), _) => Probeable::No(obstacle),
            (None, Some(true)) => Probeable::Yes,
            (None, Some(false)) => Probeable::NotListed,
            (None, None) => Probeable::Unknown,
        }
    }

    /// Why `entry` cannot be probed, if so. ftrace's slow list is read only for a blacklisted
    /// function, to which fentry may still attach.
    fn obstacle<'a>(
        &'a self,
        entry: &'a KallsymsEntry,
        families: &Families<'a>,
    ) -> Option<Obstacle> {
        let has_own_name = || {
            families.is_unique(entry)
                || entry.module.is_some() && families.is_unique_in_module(entry)
        };
        let may_have_fentry = || {
            self.has_fentry
                && self.is_traceable(entry) != Some(false)
                && self.btf_of(entry, families).is_some()
        };
        if entry.is_bpf() {
            Some(Obstacle::Bpf)
        } else if entry.owner().starts_with("__builtin__") {
            Some(Obstacle::Generated)
        } else if entry.is_freed {
            Some(Obstacle::Freed)
        } else if entry.address.is_none() && !has_own_name() {
            Some(Obstacle::Ambiguous)
        } else if self.blacklist.contains(entry) && !may_have_fentry() {
            Some(Obstacle::Blacklisted)
        } else {
            // Hazards come last, so that forcing one hides no other obstacle.
            self.hazards.of(&self.table, entry, |it| self.typed_anchor(it)).map(Obstacle::Unsafe)
        }
    }

    fn typed_anchor(&self, entry: &KallsymsEntry) -> Option<Anchor> {
        let mut owners = self.typed_anchors.borrow_mut();
        let anchors = owners.entry_ref(entry.owner()).or_insert_with(|| {
            let read = |btf: &KernelBtf| {
                btf.functions_taking(entry.module.as_deref(), &hazard::types().collect())
            };
            self.btf().map(read).unwrap_or_default()
        });
        anchors.get(entry.stem()).copied()
    }

    /// Looks up `entry` in BTF under each of its unique aliases: fentry finds the address by name,
    /// and BTF knows only one of a function's names.
    fn btf_of<'a>(
        &'a self,
        entry: &'a KallsymsEntry,
        families: &Families<'a>,
    ) -> Option<BtfFunction> {
        let aliases = self.table.aliases(entry).iter();
        (aliases.filter(|alias| alias.is_callable() && families.is_unique(alias)))
            .find_map(|alias| self.btf()?.function(alias.module.as_deref(), &alias.name))
    }

    fn btf(&self) -> Option<&KernelBtf> {
        self.btf.get_or_init(KernelBtf::of_host).as_ref()
    }

    fn is_traceable(&self, entry: &KallsymsEntry) -> Option<bool> {
        Some(self.traceable.get_or_init(Traceable::of_host).as_ref()?.contains(&self.table, entry))
    }

    fn describe<'a>(&'a self, entry: &'a KallsymsEntry, families: &Families<'a>) -> KernelFunction {
        let aliases = || self.table.aliases(entry).iter().filter(|alias| alias.is_callable());
        // If functions in one module share a name, their cold parts cannot be told apart.
        let cold =
            aliases().filter(|alias| families.is_unique_in_module(alias)).flat_map(|alias| {
                families.relatives(alias).filter(|other| other.hot_name() == Some(&alias.name))
            });
        KernelFunction {
            name: entry.name.to_string(),
            aliases: aliases().map(|alias| alias.name.to_string()).collect(),
            module: entry.module.as_deref().map(str::to_owned),
            code: self.table.extent(entry),
            cold: cold.filter_map(|cold| self.table.extent(cold)).collect(),
            is_duplicate: !families.is_unique(entry),
            inlined: entry.role == SymbolRole::Function
                && families.relatives(entry).any(|other| other.role == SymbolRole::Part),
            btf: self.btf_of(entry, families),
        }
    }
}
