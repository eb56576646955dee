//! A copy of `/proc/kallsyms`, or a `System.map`.

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use hashbrown::HashMap;

use super::{
    Unknown,
    names::{Name, Names},
    open,
    table::{Function, Table},
};
use crate::symbol::kallsyms::{LAST_SYMBOL_SIZE, Line, code_size};

/// The symbols by which perf notes where the kernel was.
const ANCHORS: [&str; 2] = ["_text", "_stext"];
/// The linker's marks at the edges of sections, which share an address with a function.
const MARK_ENDINGS: [&str; 5] =
    ["_text_start", "_text_end", "_stext", "_sinittext", "__exittext_begin"];
/// A `System.map` can start with many lines that are no symbols of the running kernel.
const SAMPLE_BYTES: u64 = 16 << 10;

/// Each is read once, for the kernel and all of its modules.
#[derive(Default)]
pub struct Files(Mutex<HashMap<PathBuf, Result<Arc<Kallsyms>, Unknown>>>);

impl Files {
    pub fn get(&self, path: &Path) -> Result<Arc<Kallsyms>, Unknown> {
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let read = || Kallsyms::parse(&open::text(path, open::MOST_BYTES)?).map(Arc::new);
        files.entry(path.into()).or_insert_with(read).clone()
    }
}

pub fn is_at(path: &Path) -> bool {
    open::text(path, SAMPLE_BYTES).is_ok_and(|text| lines(&text).next().is_some())
}

pub struct Kallsyms {
    pub table: Arc<Table>,
    /// The code of the kernel itself.
    pub kernel: Range<u64>,
    /// That of each module, and of `bpf`.
    pub modules: HashMap<Box<str>, Range<u64>>,
    pub anchors: HashMap<Box<str>, u64>,
}

struct Symbol<'a> {
    start: u64,
    name: Name,
    is_mark: bool,
    owner: Option<&'a str>,
}

impl Kallsyms {
    fn parse(text: &str) -> Result<Self, Unknown> {
        let (mut symbols, mut names, mut anchors) = (Vec::new(), Names::default(), HashMap::new());
        for Line { address, is_code, name, owner, .. } in lines(text) {
            let Some(start) = address.map(|address| address.0) else { continue };
            if ANCHORS.contains(&name) && owner.is_none() {
                anchors.insert(name.into(), start);
            }
            if is_code {
                let is_mark = MARK_ENDINGS.iter().any(|ending| name.ends_with(ending));
                symbols.push(Symbol { start, name: names.add(name.as_bytes()), is_mark, owner });
            }
        }
        if symbols.is_empty() {
            let is_hidden = lines(text).any(|line| line.is_code);
            return Err(if is_hidden { Unknown::KptrRestrict } else { Unknown::Damaged });
        }
        symbols.sort_by_key(|symbol| symbol.start);
        let (functions, mut extents) = measure(&symbols);
        Ok(Self {
            table: Table::sorted(functions, names).into(),
            kernel: extents.remove(&None).unwrap_or_default(),
            modules: extents
                .into_iter()
                .filter_map(|(name, at)| Some((name?.into(), at)))
                .collect(),
            anchors,
        })
    }
}

type Extents<'a> = HashMap<Option<&'a str>, Range<u64>>;

/// Gives each address one name and a size, and each owner the range of its code.
fn measure<'a>(symbols: &[Symbol<'a>]) -> (Vec<Function>, Extents<'a>) {
    let (mut functions, mut extents) = (Vec::with_capacity(symbols.len()), Extents::new());
    let mut groups = symbols.chunk_by(|a, b| a.start == b.start).peekable();
    let mut run_start = None;
    while let Some(aliases) = groups.next() {
        // perf takes the last.
        let symbol = aliases.iter().rfind(|symbol| !symbol.is_mark).unwrap_or(&aliases[0]);
        let size = groups.peek().map_or(LAST_SYMBOL_SIZE, |next| {
            code_size(next[0].start - symbol.start, symbol.owner, next[0].owner)
        });
        let function = Function::new(symbol.start, size, symbol.name);
        let first = *run_start.get_or_insert(function.start);
        if groups.peek().is_none_or(|next| next[0].owner != symbol.owner) {
            extents.entry(symbol.owner).or_insert(first..first).end = function.end();
            run_start = None;
        }
        functions.push(function);
    }
    (functions, extents)
}

/// Those of the kernel itself. Each reaches to the next symbol, since the list has no sizes.
pub fn variables(text: &str) -> Table {
    let own = lines(text).filter(|line| line.owner.is_none());
    let mut symbols: Vec<_> =
        own.filter_map(|line| Some((line.address.filter(|it| it.is_kernel())?.0, line))).collect();
    symbols.sort_by_key(|(start, _)| *start);
    let (mut variables, mut names) = (Vec::new(), Names::default());
    let mut groups = symbols.chunk_by(|a, b| a.0 == b.0).peekable();
    while let (Some(aliases), Some([(end, _), ..])) = (groups.next(), groups.peek()) {
        let data = aliases.iter().filter(|(_, line)| line.is_data && !is_data_mark(line.name));
        if let Some((start, line)) = data.min_by_key(|(_, line)| line.name.starts_with('_')) {
            variables.push(Function::new(*start, end - start, names.add(line.name.as_bytes())));
        }
    }
    Table::sorted(variables, names)
}

/// Whether it is the linker's, at an edge of a section.
fn is_data_mark(name: &str) -> bool {
    let is_edge =
        |word| ["start", "stop", "begin", "end", "sdata", "edata", "etext"].contains(&word);
    let mut words = name.split('_').filter(|word| !word.is_empty());
    name.starts_with('_') && [words.next(), words.next_back()].into_iter().flatten().any(is_edge)
}

fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    text.lines().filter_map(|line| Line::parse(line.trim_ascii()))
}
