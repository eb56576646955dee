//! The page of a comparison.

use super::page::{Page, PageSubject};
use crate::output::table::Table;

pub fn comparison(
    title: String,
    tables: Vec<Table>,
    outcome: Vec<String>,
    notes: Vec<String>,
) -> String {
    let subject = |table: Table| PageSubject {
        name: Some(table.label.clone()),
        tables: vec![("Changes", Ok(vec![table]))],
        ..PageSubject::default()
    };
    Page {
        command: "diff",
        title,
        summary: outcome,
        losses: String::new(),
        has_losses: false,
        warnings: notes,
        notes: Vec::new(),
        targets: None,
        subjects: tables.into_iter().map(subject).collect(),
        facts: Vec::new(),
    }
    .draw()
}
