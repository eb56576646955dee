//! Screens of planted reports, after the keys that a user would press.

use agent_common::Reading;
use ratatui::{
    Terminal,
    backend::TestBackend,
    buffer::Buffer,
    crossterm::event::KeyCode::{self, Char, Down, End, Enter, Esc, Left, PageDown, Right, Tab},
    style::Color,
};

use super::*;
use crate::{
    base::{
        Cpu, CpuSet,
        Level::{Dram, L1, L2, Peer},
        Note, ProgramId, Slot, Topic,
    },
    event::{Event, EventCode, EventId, Modifiers, Selection, Unit},
    model::{
        Bias, BlindSpot, Count, Coverage, Measured, Memory, MemoryStats, Method, Profile, Report,
        Sampling, TargetOwner, TargetStats,
        drill::{Breakdown, BreakdownKey},
    },
    symbol::Datum,
};

const SECOND: Duration = Duration::from_secs(1);
const HARDWARE: [(&str, EventCode); 2] =
    [("cycles", EventCode::CYCLES), ("instructions", EventCode::INSTRUCTIONS)];

fn label(name: &str, id: u32) -> Label {
    Label::new(name, TargetOwner::Program(ProgramId(id)))
}

fn selection(events: &[(&str, EventCode)]) -> Selection {
    let event = |&(label, code): &(&str, EventCode)| Event {
        label: label.to_owned(),
        kind: code.kind,
        config: [code.config, 0, 0, 0, 0],
        modifiers: Modifiers::empty(),
        cpus: CpuSet::default(),
        unit: if code.is_clock() { Unit::Clock } else { Unit::Count },
        meaning: Some(code),
        group: None,
    };
    Selection { events: events.iter().map(event).collect(), ..Selection::default() }
}

fn watching(events: &[(&str, EventCode)], names: &[&str]) -> Model {
    let mut model =
        Model::new(TopSettings { interval: SECOND, budget: Some(0.01), has_colour: true });
    model.is_attaching = false;
    model.board.set_events(selection(events), true);
    let watched =
        |(slot, name): (Slot, &&str)| (label(name, slot.0 + 1), AttachState::Watched(slot));
    model.set_targets(Slot::each(names).map(watched).collect());
    model
}

/// One call in `every` is measured.
fn block(calls: u64, every: u64, per_call: &[u64]) -> TargetStats {
    let observed = calls / every;
    let count = |each: &u64| {
        let measured = Measured {
            raw: Reading { count: each * observed, enabled: 1, running: 1 },
            observed,
            passed_over: calls - observed,
            due: calls,
            bias: Some(Bias::default()),
            ..Measured::default()
        };
        Count::measured(measured, Method { scale: true, raw: false }).finish(0.0, true)
    };
    let counts = (0..).map(EventId).zip(per_call.iter().map(count)).collect();
    TargetStats { calls, counts, ..TargetStats::default() }
}

fn report(blocks: impl IntoIterator<Item = TargetStats>) -> Report {
    let blocks = Slot::each(blocks).map(|(slot, block)| ((slot, None), block));
    let probe_time = Profile::from_iter([(Cpu(0), 8e6), (Cpu(1), 8e6)]);
    Report { duration: SECOND, blocks: blocks.collect(), probe_time, ..Report::default() }
}

/// The look-up makes 4% of the loads, and loses 12,000 of the 13,200 cycles.
fn memory() -> Memory {
    let own = MemoryStats::of_loads(&[(L1, 860, 4), (L2, 100, 12)]);
    let (lookup, mut total) = (MemoryStats::of_loads(&[(Dram, 40, 300)]), own);
    total += lookup;
    let mut memory = Memory::of_stats(&own, &total);
    let names = [
        ["xdp_lb", "htab_map_lookup_elem"],
        ["lb.c:17", "list.h:7 < hashtab.c:642"],
        ["[stack]", "map flows"],
    ];
    for (key, [cheap, dear]) in TABS.into_iter().zip(names) {
        let mut breakdown = Breakdown::default();
        breakdown.add(BreakdownKey::Data(Datum::Labelled(cheap.into())), own);
        breakdown.add(BreakdownKey::Data(Datum::Labelled(dear.into())), lookup);
        memory.breakdowns.insert(key, breakdown);
    }
    memory
}

/// `xdp_lb` costs the most, `count_packets` is called the most, and `audit` is the dearest call.
fn busy_host() -> Model {
    let names = ["idle", "tail", "count_packets_of_each_tenant", "audit", "xdp_lb"];
    let mut model = watching(&HARDWARE, &names);
    let known = model.board.entries.iter().map(|it| (it.label.clone(), it.attach_state.clone()));
    let others = [
        (label("sd_devices", 8), AttachState::Skipped(BlindSpot::NoBtf.to_string())),
        (label("newcomer", 9), AttachState::Waiting),
    ];
    model.set_targets(others.into_iter().chain(known).collect());
    model.add_notes([Note::general(
        "while it is probed, a program cannot be extended with freplace",
    )]);
    for load in [0, 1, 2, 4, 7, 5] {
        let with = |memory, block| TargetStats { memory: Some(memory), ..block };
        let few = MemoryStats::of_loads(&[(L1, 3, 4), (Peer, 1, 140)]);
        let blocks = [
            with(Memory::default(), block(0, 1, &[0, 0])),
            TargetStats { blind_spot: Some(BlindSpot::TailCalled), ..block(0, 1, &[0, 0]) },
            with(Memory::of_stats(&few, &few), block(200_000, 8, &[50, 90])),
            with(Memory::default(), block(3, 1, &[91_000, 40_000])),
            with(memory(), block(load * 10_000, 1, &[800, 400])),
        ];
        model.board.add(&Report { sampling: Some(Sampling::default()), ..report(blocks) });
    }
    model
}

fn buffer(model: &mut Model, width: u16, height: u16) -> Buffer {
    model.size = Size::new(width, height);
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| frame.render_widget(&*model, frame.area())).unwrap().buffer.clone()
}

fn screen(model: &mut Model, width: u16, height: u16) -> String {
    let buffer = buffer(model, width, height);
    let rows = buffer.content.chunks(width.into());
    let rows = rows.map(|row| row.iter().map(ratatui::buffer::Cell::symbol).collect::<String>());
    rows.map(|row| row.trim_end().to_owned() + "\n").collect()
}

fn screens(model: &mut Model, sizes: &[(u16, u16)]) -> String {
    let titled =
        |&(width, height): &_| format!("== {width}x{height}\n") + &screen(model, width, height);
    sizes.iter().map(titled).collect()
}

fn press(model: &mut Model, keys: &[KeyCode]) {
    for &key in keys {
        let Some(Action::Change(change)) = Action::of(key.into()) else { panic!("{key}") };
        model.apply(change);
    }
}

fn row_at_cursor(model: &mut Model) -> String {
    screen(model, 120, 14).lines().find_map(|line| line.strip_prefix('>')).unwrap().to_owned()
}

#[track_caller]
fn assert_at(model: &mut Model, name: &str) {
    let row = row_at_cursor(model);
    assert!(row.starts_with(name), "{row}");
}

#[test]
fn table() {
    insta::assert_snapshot!(screens(&mut busy_host(), &[(132, 15), (80, 15), (40, 7), (20, 2)]));
}

#[test]
fn one_target() {
    let mut model = busy_host();
    press(&mut model, &[Enter]);
    let mut shown = screens(&mut model, &[(80, 24)]);
    shown += &screens(&mut model, &[(50, 6)]);
    for _ in 0..2 {
        press(&mut model, &[Tab, End]);
        shown += &screens(&mut model, &[(50, 6)]);
    }
    insta::assert_snapshot!(shown);
}

#[test]
fn a_host_without_pmu_and_spe() {
    let mut model = watching(&[("cpu-clock", EventCode::CPU_CLOCK)], &["xdp_lb"]);
    model.add_notes([Note::new(Topic::NoMemoryLevels, "no memory levels: this host has no SPE")]);
    let mut shown = screens(&mut model, &[(80, 10)]);
    model.board.add(&report([block(100_000, 1, &[250])]));
    shown += &screens(&mut model, &[(80, 10)]);
    press(&mut model, &[Enter]);
    shown += &screens(&mut model, &[(80, 16)]);
    model.set_targets(Vec::new());
    for keys in [&[][..], &[Char('n')], &[Esc]] {
        press(&mut model, keys);
        shown += &screens(&mut model, &[(80, 5)]);
    }
    insta::assert_snapshot!(shown);
}

#[test]
fn every_page_takes_every_size() {
    for keys in [&[End][..], &[Enter, End], &[Char('n'), PageDown]] {
        let mut model = busy_host();
        press(&mut model, keys);
        for width in (0..45).chain([61, 79, 400]) {
            for height in [0, 1, 2, 4, 5, 10, 30] {
                let cells = buffer(&mut model, width, height).content;
                let is_blank = cells.iter().all(|cell| cell.symbol() == " ");
                assert!(width < 10 || height < 5 || !is_blank, "{width}x{height}");
                press(&mut model, &[PageDown]);
            }
        }
    }
}

#[test]
fn each_column_sorts_and_unknown_is_never_the_least() {
    let mut model = busy_host();
    assert_at(&mut model, "xdp_lb");
    for (keys, first) in [
        (&[Char('r')][..], "idle"),
        (&[Right], "count_packets"),
        (&[Tab], "audit"),
        (&[Char('r')], "count_packets"),
        (&[Left, Left, Left], "audit"),
        (&[Left], "xdp_lb"),
    ] {
        press(&mut model, keys);
        assert_at(&mut model, first);
    }
}

#[test]
fn the_cursor_follows_its_target_and_a_pause_holds_the_screen() {
    let mut model = watching(&HARDWARE, &["first", "second"]);
    let interval = |calls: [u64; 2]| report(calls.map(|calls| block(calls, 1, &[10, 10])));
    model.board.add(&interval([20, 10]));
    press(&mut model, &[Down, Char('j'), Char('p')]);
    let paused = screen(&mut model, 80, 12);
    model.board.add(&interval([20, 77]));
    assert_eq!(screen(&mut model, 80, 12), paused);
    press(&mut model, &[Char('p')]);
    let row = row_at_cursor(&mut model);
    assert!(row.starts_with("second") && row.contains(" 77.0 "), "{row}");
    press(&mut model, &[Down]);
    assert_at(&mut model, "first");
}

#[test]
fn a_detached_target_keeps_its_rank_as_an_estimate() {
    let mut model = watching(&HARDWARE, &["cheap", "dear"]);
    model.board.add(&report([1, 900].map(|calls| block(calls, 1, &[10, 10]))));
    let coverage = Some(Coverage::new(Duration::ZERO, SECOND));
    model
        .board
        .add(&report([0, 0].map(|calls| TargetStats { coverage, ..block(calls, 1, &[0, 0]) })));
    let row = row_at_cursor(&mut model);
    assert!(
        row.starts_with("dear") && row.contains("~900.0") && row.contains("█? detached"),
        "{row}"
    );
    assert!(screen(&mut model, 80, 12).contains("; 0.0% of calls observed"));
}

#[test]
fn the_cost_on_a_hybrid_cpu_is_that_of_both_kinds_of_core() {
    let mut events =
        selection(&[("big/cycles/", EventCode::CYCLES), ("little/cycles/", EventCode::CYCLES)]);
    events.events[1].cpus = [Cpu(1)].into_iter().collect();
    let stretch = figures::TimedStats { block: block(10, 1, &[300, 50]), duration: 2 * SECOND };
    assert_eq!(stretch.cost(&events), figures::Figure::Exact(1750.0));
}

#[test]
fn names_stay_text_and_keep_the_columns_straight() {
    let mut model =
        watching(&HARDWARE, &["a\x1b[2J\n\u{202e}", "表の名前がとても長いプログラム", "plain"]);
    model.add_notes([Note::general("b\x1b]0;title\x07")]);
    model.board.add(&report([30, 20, 10].map(|calls| block(calls, 1, &[777, 1]))));
    let table = screen(&mut model, 70, 12);
    let place = |row: &str| row.split_once("777.0").map(|(before, _)| before.chars().count());
    let places: Vec<_> = table.lines().filter_map(place).collect();
    assert_eq!(places, [places[0]; 3], "{table}");
    assert!(table.contains(r"a\u{1b}[2J") && table.contains(r"b\u{1b}]0;title\u{7}"), "{table}");
    press(&mut model, &[Enter]);
    assert!(screen(&mut model, 80, 12).contains(r"a\u{1b}[2J\n\u{202e} (prog 1)"));
}

#[test]
fn without_colour_only_the_colour_goes() {
    let mut model = busy_host();
    let has_colour = |model: &mut Model| {
        buffer(model, 80, 24)
            .content
            .iter()
            .any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset))
    };
    let coloured = screen(&mut model, 80, 24);
    assert!(has_colour(&mut model));
    model.settings.has_colour = false;
    assert!(!has_colour(&mut model));
    assert_eq!(screen(&mut model, 80, 24), coloured);
    let glyphs = crate::base::Level::ALL.map(|level| bar::glyphs(level, 1).content);
    assert_eq!(std::collections::BTreeSet::from(glyphs).len(), crate::base::Level::ALL.len());
}

#[test]
fn figures_round_into_the_next_unit() {
    let values = [0.0, 0.0004, 0.25, 999.94, 999.96, 999_960.0, 1.26e9];
    assert_eq!(
        values.map(figures::compact),
        ["0", "<0.001", "0.25", "999.9", "1.0k", "1.0M", "1.3G"]
    );
}
