//! Compares new tables with the recorded ones.

use super::table::{Cell, Place, Recorded, Table};

#[derive(Default)]
pub struct Outcome {
    pub unchanged: Vec<String>,
    pub regressions: Vec<String>,
    pub improvements: Vec<String>,
}

enum Change {
    Worse,
    Same,
    Better,
}

pub fn compare(tables: &[Table], recorded: &Recorded) -> Outcome {
    let mut outcome = Outcome::default();
    for Table { title, columns, rows } in tables {
        for row in rows {
            for (column, cell) in columns[1..].iter().zip(&row.cells) {
                let place = Place::new(title, &row.label, column);
                let Some(change) = change(cell, &place, recorded) else { continue };
                let was = recorded.text(&place).unwrap_or("nothing");
                let line = format!("{place}: {cell}, against {was}");
                match change {
                    Change::Worse => outcome.regressions.push(line),
                    Change::Same => outcome.unchanged.push(line),
                    Change::Better => outcome.improvements.push(line),
                }
            }
        }
    }
    outcome
}

/// Nothing for a cell that is not guarded. One that has no record counts as worse.
fn change(cell: &Cell, place: &Place, recorded: &Recorded) -> Option<Change> {
    match *cell {
        Cell::Guarded { value, slack } => {
            Some(match recorded.number(place).map(|was| value.round() - was) {
                Some(rise) if rise < -slack => Change::Better,
                Some(rise) if rise <= slack => Change::Same,
                _ => Change::Worse,
            })
        }
        Cell::Verdict { is_met } => Some(match recorded.text(place) {
            Some(was) if was == cell.to_string() => Change::Same,
            Some(_) if is_met => Change::Better,
            _ => Change::Worse,
        }),
        Cell::Unmeasured | Cell::Text(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::table::{Row, to_markdown};

    fn tables(label: &str, value: f64, is_met: bool) -> [Table; 1] {
        let cells = vec![Cell::Guarded { value, slack: 2.0 }, Cell::Verdict { is_met }];
        let rows = vec![Row { label: label.to_owned(), cells }];
        [Table { title: "Cost", columns: &["Case", "Added", "Verdict"], rows }]
    }

    #[test]
    fn only_a_rise_a_newly_missed_target_or_a_missing_record_fails() {
        let recorded = Recorded::parse(&to_markdown(&tables("one", 1314.0, true)));
        for (label, value, is_met, expected) in [
            ("one", 1316.0, true, (0, 0)),
            ("one", 1317.0, true, (1, 0)),
            ("one", 1311.0, true, (0, 1)),
            ("one", 1314.0, false, (1, 0)),
            ("other", 1314.0, true, (2, 0)),
        ] {
            let outcome = compare(&tables(label, value, is_met), &recorded);
            assert_eq!((outcome.regressions.len(), outcome.improvements.len()), expected);
        }
    }

    #[test]
    fn a_target_that_was_missed_may_stay_so() {
        let missed = tables("one", 1.0, false);
        assert!(compare(&missed, &Recorded::parse(&to_markdown(&missed))).regressions.is_empty());
    }
}
