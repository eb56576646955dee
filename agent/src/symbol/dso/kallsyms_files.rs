//! The copies of `/proc/kallsyms`, and the `System.map`s, that name a recording's kernel.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use hashbrown::HashMap;

use crate::symbol::{
    Unknown,
    kallsyms::{Kallsyms, KallsymsLine},
    open,
    table::{Function, NameTable, SymbolTable},
};

/// The symbols by which perf notes where the kernel was.
const ANCHORS: [&str; 2] = ["_text", "_stext"];
/// A `System.map` can start with many lines that are no symbols of the running kernel.
const SAMPLE_BYTES: u64 = 16 << 10;

/// The parsed files, by path. Each is read once, for the kernel and all of its modules.
#[derive(Default)]
pub struct KallsymsFiles(Mutex<HashMap<PathBuf, Result<Arc<ListedCode>, Unknown>>>);

impl KallsymsFiles {
    pub fn get(&self, path: &Path) -> Result<Arc<ListedCode>, Unknown> {
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        files.entry(path.into()).or_insert_with(|| ListedCode::read(path).map(Arc::new)).clone()
    }
}

pub fn is_at(path: &Path) -> bool {
    let has_symbol =
        |text: String| text.lines().any(|it| KallsymsLine::parse(it.trim_ascii()).is_some());
    open::text(path, SAMPLE_BYTES).is_ok_and(has_symbol)
}

pub fn read(path: &Path, keeps: impl Fn(&KallsymsLine<'_>) -> bool) -> Result<Kallsyms, Unknown> {
    let text = open::text(path, open::MOST_BYTES)?;
    Kallsyms::read(text.as_bytes(), keeps).or(Err(Unknown::Damaged))
}

/// The functions of one kallsyms file, packed for a report's lookups.
pub struct ListedCode {
    pub table: Arc<SymbolTable>,
    /// The code of the kernel itself.
    pub kernel: Range<u64>,
    /// The code range of each module, and of `bpf`.
    pub modules: HashMap<Box<str>, Range<u64>>,
    pub anchors: HashMap<Box<str>, u64>,
}

impl ListedCode {
    fn read(path: &Path) -> Result<Self, Unknown> {
        let kallsyms = read(path, |line| line.is_code || ANCHORS.contains(&line.name))?;
        if kallsyms.hides_addresses() {
            return Err(if kallsyms.len() > 0 { Unknown::KptrRestrict } else { Unknown::Damaged });
        }
        let (mut functions, mut names) = (Vec::new(), NameTable::default());
        let mut extents = HashMap::<_, Range<u64>>::new();
        for symbol in kallsyms.functions() {
            let (start, end) = (symbol.range.start.0, symbol.range.end.0);
            functions.push(Function::new(start, end - start, names.add(symbol.name.as_bytes())));
            extents.entry(symbol.owner).or_insert(start..end).end = end;
        }
        let anchors =
            kallsyms.iter().filter(|it| it.module.is_none() && ANCHORS.contains(&&*it.name));
        Ok(Self {
            table: SymbolTable::sorted(functions, names).into(),
            kernel: extents.remove(&None).unwrap_or_default(),
            modules: extents
                .into_iter()
                .filter_map(|(name, at)| Some((name?.into(), at)))
                .collect(),
            anchors: anchors.filter_map(|it| Some((it.name.clone(), it.address?.0))).collect(),
        })
    }
}
