//! Any bytes as a recording, through all that `report` and `export` do. No symbol file is found.

#![no_main]

use std::{
    io::{self, Cursor},
    sync::LazyLock,
};

use anyhow::Result;
use clap::ValueEnum;
use spe_agent::fuzzed::*;
use tempfile::TempDir;

static EMPTY: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

struct RowCount(u64);

impl Exporter for RowCount {
    type Part = (u64, <JsonLines<'static> as Exporter>::Part);

    fn add((count, text): &mut Self::Part, row: &ExportRow<'_>) {
        *count += 1;
        JsonLines::add(text, row);
    }

    fn write(&mut self, (count, _): Self::Part, _: &Header) -> Result<()> {
        self.0 += count;
        Ok(())
    }
}

/// Gives how many records and samples there were.
fn report(recording: Recording<'_>, keys: &[Dimension]) -> Result<u64> {
    let query = Query { keys: keys.to_vec(), ..Query::default() };
    let Counted { table, outcome, extent } = &count(recording, &query)?;
    let report = RecordingReport {
        name: "fuzz",
        table,
        outcome,
        remarks: &Remarks::of(outcome).with_rows(table, outcome),
        extent: extent.clone(),
        parts: ReportParts::HeaderAndRows,
        has_intervals: false,
        view: ReportView::Rows,
        limit: usize::MAX,
    };
    report.print(ReportFormat::Text, &mut io::sink()).unwrap();
    report.print(ReportFormat::Json, &mut io::sink()).unwrap();
    Ok(table.total.records + table.total.samples())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let empty = || Some(EMPTY.path().into());
    let search = SearchPaths { symfs: empty(), buildid_dir: empty(), ..SearchPaths::default() };
    let loader = &DsoLoader::open(&search).unwrap();
    let open = || {
        let input = Input::stream("fuzz".into(), Cursor::new(bytes.to_vec()));
        Reader::open(input, false, None).map(|reader| Recording { reader, loader })
    };
    let Ok(recording) = open() else { return };

    // Each takes its own path, and all must find the same records.
    let mut rows = RowCount(0);
    let exported = export(recording, &SampleFilter::default(), &mut rows).ok().map(|_| rows.0);
    let (may_be_refused, others): (Vec<_>, Vec<_>) =
        (Dimension::value_variants().iter().copied()).filter(|key| !key.is_of_branch()).partition(
            |key| matches!(key, Dimension::Cacheline | Dimension::Caller | Dimension::Parent),
        );
    let plain: Vec<_> = others.iter().copied().filter(|key| !key.is_detail()).collect();
    for keys in [vec![Dimension::Mem], plain, others] {
        assert_eq!(report(open().unwrap(), &keys).ok(), exported, "{keys:?}");
    }
    // Only branches are counted here, so the number may be any.
    _ = report(open().unwrap(), &[Dimension::BranchFrom, Dimension::BranchTo]);
    for key in may_be_refused {
        let found = report(open().unwrap(), &[key]).ok();
        assert!(found.is_none() || found == exported, "{key:?}");
    }
});
