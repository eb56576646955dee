//! The table of functions, or of source lines.

use super::{
    page::{RankedItem, RankingSection, Tile},
    words,
};
use crate::{
    model::share,
    output::{
        report::counted,
        table::{Cell, Column, Table},
    },
};

impl RankingSection {
    /// Builds the table, with only the columns for which the total has data.
    pub fn table(&self, entries: &[RankedItem]) -> Table {
        let (total, has_loads) = (&self.total, self.total.load_operations() > 0.0);
        let mut table = Table { label: self.title.clone(), ..Table::default() };
        table.rows.resize_with(entries.len(), Vec::new);
        let mut add = |column, cell: &dyn Fn(&RankedItem) -> Cell| {
            table.columns.push(column);
            table.rows.iter_mut().zip(entries).for_each(|(row, entry)| row.push(cell(entry)));
        };
        let meter = |share: Option<f64>| share.map_or(Cell::Unknown, Cell::Meter);
        add(Column::text(self.noun), &|it| Cell::Name(it.name.clone(), it.detail.clone()));
        if let Some(weight) = &self.weight {
            add(Column::number(weight), &|it| it.weight.map_or(Cell::Nothing, Cell::Meter));
        }
        if self.weight.is_none() || total.stall().cycles > 0.0 {
            add(Column::number("Stall"), &|it| meter(it.memory.share_of_stall(total)));
        }
        if has_loads {
            add(Column::Bar, &|it| Cell::Bar(it.memory.by_level()));
            for level in total.levels() {
                add(Column::Level(level), &|RankedItem { memory, .. }| {
                    let part = share(memory.operations_at(level), memory.load_operations());
                    Cell::unless_zero(part.unwrap_or(0.0), words::percent)
                });
            }
            add(Column::number("Loads"), &|it| {
                Cell::unless_zero(it.memory.load_operations(), words::whole)
            });
            add(Column::number("Mean cycles"), &|RankedItem { memory, .. }| match memory
                .load_operations()
            {
                0.0 => Cell::Nothing,
                _ => Cell::of(memory.mean_latency(), words::whole),
            });
        }
        if total.tlb_misses.operations > 0.0 {
            add(Column::number("TLB misses"), &|it| {
                Cell::unless_zero(it.memory.tlb_misses.operations, words::whole)
            });
        }
        add(Column::number("Samples"), &|it| {
            Cell::of(Some(it.memory.all.records as f64), words::whole)
        });
        if self.left_out > 0 {
            table.remark =
                format!("Left out: {} of lower rank.", counted(self.left_out as u64, "row"));
        }
        Table { sorted_by: Some(1), ..table }
    }

    /// A headline tile for the first row, if rows are ranked by their stall and it has any.
    pub fn tile(&self, label: &'static str) -> Option<Tile> {
        let first = self.entries.as_ref().ok()?.first().filter(|_| self.weight.is_none())?;
        let share = first.memory.share_of_stall(&self.total).filter(|&share| share > 0.0)?;
        let remark = format!("{} of the stall", words::percent(share));
        Some(Tile { label, value: Some(first.name.clone()), remark })
    }
}
