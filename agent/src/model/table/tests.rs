use super::*;
use crate::{
    base::Level,
    model::CategoryCount,
    spe::{Events, Kind},
};

/// Loads of `walk` and `main` in two intervals. Those from DRAM took 300 cycles, and the others 4.
fn table() -> RecordingProfile {
    let rows = [(0, 0, Level::Dram, 10), (0, 1, Level::L1, 50), (1, 0, Level::L1, 30)];
    let (mut large, mut amounts, mut lines) = (Large::default(), Vec::new(), Vec::new());
    for (index, (task, function, level, count)) in (0..).zip(rows) {
        let cycles = count * if level == Level::Dram { 300 } else { 4 };
        let category =
            Category::new(Kind::load(level), Events::empty(), crate::model::Timing::TIMED);
        amounts.push((category, large.pack(CategoryCount { count, cycles, ..Default::default() })));
        lines.push(PackedRow {
            task,
            named: Named { file: 0, function: IndexOrReason::new(Ok(function)) },
            addresses: None,
            detail: 0,
            amounts: index..index + 1,
            weight: count,
            hits: count,
        });
    }
    let task = |start| TaskKey {
        interval: Some(Time(start)),
        comm: String::new(),
        process: None,
        thread: None,
        cpu: None,
    };
    let name_tables = NameTables {
        tasks: vec![task(0), task(100)],
        files: Vec::new(),
        functions: vec!["walk".to_owned(), "main".to_owned()],
        details: Vec::new(),
    };
    RecordingProfile {
        keys: vec![Dimension::Sym],
        rank: Rank::Records,
        total: Counts::default(),
        unnamed: BTreeMap::new(),
        gaps: Gaps::new(),
        cachelines: None,
        inclusive: Vec::new(),
        annotations: Vec::new(),
        lines,
        amounts,
        large,
        name_tables,
        cycles: BTreeMap::new(),
    }
}

#[test]
fn a_recording_yields_a_profile_that_is_read_back_added_and_grouped() {
    let mut profile = table().group_by(|line| {
        let Value::Text(function) = line.value(Dimension::Sym) else { panic!("no name") };
        (line.interval(), function.to_owned())
    });
    assert_eq!(profile.len(), 3);
    let stored = serde_json::to_string(&profile).unwrap();
    profile += serde_json::from_str(&stored).unwrap();

    let by_function = profile.group_by(|(_, function)| function.clone());
    let Counts { records, memory, .. } = &by_function["walk"];
    assert_eq!((*records, by_function["main"].records), (80, 100));
    assert_eq!((memory.records_at(Level::Dram), memory.records_at(Level::L1)), (20, 60));
    assert_eq!((memory.known_lost_cycles(), memory.mean_latency()), (Some(6000.0), Some(78.0)));
    assert_eq!(memory.loads(|_| true).latency_margin(), None);
}
