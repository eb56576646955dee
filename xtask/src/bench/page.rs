//! The one place where the current tables stand.

use std::fs;

use anyhow::{Context, Result};

use crate::workspace;

pub const PATH: &str = "docs/method/performance.md";
const BEGIN: &str = "<!-- Start of the tables that `cargo xtask bench --write` makes. -->\n";
const END: &str = "<!-- End of the tables. -->\n";

pub fn tables() -> Result<String> {
    Ok(split(&read()?)?[1].to_owned())
}

pub fn replace_tables(tables: &str) -> Result<()> {
    let page = read()?;
    let [before, _, after] = split(&page)?;
    Ok(fs::write(workspace().join(PATH), format!("{before}{BEGIN}\n{tables}\n{END}{after}"))?)
}

fn read() -> Result<String> {
    fs::read_to_string(workspace().join(PATH)).with_context(|| format!("cannot read {PATH}"))
}

fn split(page: &str) -> Result<[&str; 3]> {
    let parts = page.split_once(BEGIN).and_then(|(before, rest)| {
        let (tables, after) = rest.split_once(END)?;
        Some([before, tables, after])
    });
    parts.with_context(|| format!("{PATH} lacks one of these lines:\n{BEGIN}{END}"))
}
