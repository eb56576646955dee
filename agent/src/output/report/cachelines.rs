//! The contended lines of a recording, in place of its rows.

use anyhow::Result;
use serde_json::{Value, json};

use super::{counted, remarks::more};
use crate::{
    model::{
        Cachelines,
        drill::Contended,
        rows::{self, cachelines::CachelineRow},
    },
    output::{cachelines, inert},
};

pub fn text(all: &Cachelines, limit: usize) -> String {
    let (lines, loads) = (all.lines.len(), all.total.contended());
    if loads == 0 {
        return format!("\n{}\n", cachelines::none(all.total));
    }
    let block =
        |line| "\n".to_owned() + &cachelines::text(std::slice::from_ref(line), all.total, "  ");
    let blocks: String = shown(all, limit).map(block).collect();
    let rest = more(lines.saturating_sub(limit));
    let (loads, lines) = (counted(loads, "contended load"), counted(lines as u64, "cache line"));
    format!("\n{loads} in {lines}\n{blocks}{rest}")
}

pub fn csv(all: &Cachelines, limit: usize) -> Result<String> {
    let mut writer =
        csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    let inert = |text: &str| inert::cell(text).into_owned();
    let mut rows = rows(all, limit).peekable();
    // The writer emits the header with the first row, so an empty report needs a dummy row.
    let is_empty = rows.peek().is_none();
    for row in rows.chain(is_empty.then(CachelineRow::default)) {
        let (data, sym, line) = (inert(&row.data), inert(&row.sym), row.line.as_deref().map(inert));
        writer.serialize(CachelineRow { data, sym, line, ..row })?;
    }
    let text = String::from_utf8(writer.into_inner()?)?;
    Ok(if is_empty { text.split_inclusive('\n').take(1).collect() } else { text })
}

pub fn rows(all: &Cachelines, limit: usize) -> impl Iterator<Item = CachelineRow> {
    shown(all, limit).flat_map(rows::cachelines::rows)
}

pub fn summary(Cachelines { lines, total, dropped }: &Cachelines) -> Value {
    let is_known = total.contended() > 0 || total.unplaced == 0;
    json!({
        "cachelines": is_known.then_some(lines.len()),
        "peer": is_known.then_some(total.peer),
        "remote": is_known.then_some(total.remote),
        "unplaced": total.unplaced,
        "lost_cycles": (total.timed > 0).then_some(total.cycles),
        "dropped": {"loads": dropped.loads, "stores": dropped.stores, "contended": dropped.contended()},
    })
}

fn shown(all: &Cachelines, limit: usize) -> impl Iterator<Item = &Contended> {
    all.lines.iter().take(limit)
}
