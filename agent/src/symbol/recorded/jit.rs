//! The `/tmp/perf-PID.map` in which a runtime lists the code that it has compiled.

use std::path::Path;

use super::{
    Functions, Unknown,
    functions::Span,
    names::Names,
    open,
    table::{Function, Table},
};

pub fn read(path: &Path) -> Result<Functions, Unknown> {
    let text =
        open::text(path, open::MOST_BYTES).map_err(|reason| reason.max(Unknown::NoJitMap))?;
    let mut names = Names::default();
    let function =
        |(start, size, name): (_, _, &str)| Function::new(start, size, names.add(name.as_bytes()));
    let functions = text.lines().filter_map(parse_line).map(function).collect();
    Ok(Functions::new(Table::overwriting(functions, names), vec![Span::ALL]))
}

/// Reads `START SIZE NAME`.
fn parse_line(line: &str) -> Option<(u64, u64, &str)> {
    let (start, rest) = number(line.trim_ascii())?;
    let (size, name) = number(rest)?;
    Some((start, size, name))
}

fn number(text: &str) -> Option<(u64, &str)> {
    let (word, rest) = text.split_once([' ', '\t'])?;
    let digits = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word);
    Some((u64::from_str_radix(digits, 16).ok()?, rest.trim_ascii_start()))
}
