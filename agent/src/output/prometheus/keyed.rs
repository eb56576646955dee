//! The series of `--by`, and the bound on their labels.

use std::{collections::BTreeMap, sync::LazyLock};

use regex_lite::Regex;

use super::{
    catalog::{KEY_LABELS, KEYED, MetricFamily},
    sheet::{LabelValue, Sheet},
};
use crate::model::{
    PartKey, Selection, Status, TargetStats,
    rows::{self, PartsView, Row},
};

/// The most sets of labels for one target, and for all targets together.
const MOST_FOR_A_TARGET: usize = 100;
pub const MOST_IN_ALL: usize = 5000;
/// A key that has had no call for this many seconds loses its series.
const FORGOTTEN_AFTER: f64 = 900.0;

/// The keys of one target that have series, each with the seconds since its last call.
#[derive(Clone, Debug, Default)]
pub struct KeyedSeries(BTreeMap<Vec<LabelValue>, f64>);

impl KeyedSeries {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Adds an interval. `room` is how many more keys all targets together may have.
    pub fn book(
        &mut self,
        sheet: &mut Sheet,
        (selection, block): (&Selection, &TargetStats),
        seconds: f64,
        room: &mut usize,
    ) {
        self.0.values_mut().for_each(|idle| *idle += seconds);
        let other = labels(&selection.keys, &PartKey::Other.texts(selection.keys.len()));
        // The dearest come first, and so get the labels that are left.
        for (values, mut part) in PartsView::of(selection, block).ranked {
            let mut own = labels(&selection.keys, &values);
            let is_new = !self.0.contains_key(&own);
            if own == other
                || part.caveats.contains(Status::SPILLED)
                || is_new && (self.len() == MOST_FOR_A_TARGET || *room == 0)
            {
                own.clone_from(&other);
                part.caveats -= Status::SPILLED;
            } else {
                *room -= usize::from(is_new);
                self.0.insert(own.clone(), 0.0);
            }
            if (part.gaps() - Status::DETACHED).is_empty() {
                sheet.add(MetricFamily::KeyedCalls, &own, part.calls as f64);
            }
            let events = rows::events(selection, &part, crate::model::Scope::Total)
                .into_iter()
                .map(Row::while_attached);
            for (row, count) in events.zip(part.counts.values()) {
                let Some(events) = row.count else { continue };
                let labels =
                    [&own[..], &[LabelValue::of(&row.event), LabelValue::of(row.unit.name())]]
                        .concat();
                sheet.add(MetricFamily::KeyedEvents, &labels, events);
                sheet.add(MetricFamily::KeyedEventCalls, &labels, count.calls().round());
            }
        }
        for (gone, _) in self.0.extract_if(.., |_, idle| *idle > FORGOTTEN_AFTER) {
            sheet.0.retain(|(_, labels), _| !labels.starts_with(&gone));
        }
    }
}

/// A key such as `log2(arg2)` has the label of its argument. Several of one argument share that.
fn labels(keys: &[String], values: &[String]) -> Vec<LabelValue> {
    static CONTAINER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[-/]([0-9a-f]{64})(\.scope)?(/|$)").expect("it is a pattern")
    });
    static POD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[-/]pod([0-9a-f_-]{32,36})(\.slice)?(/|$)").expect("it is a pattern")
    });
    let of = |label: &str| {
        let is_own = |key: &str| {
            key.split(|it: char| !it.is_alphanumeric())
                .find(|word| KEYED[..KEY_LABELS].contains(word))
                == Some(label)
        };
        let own = keys.iter().zip(values).filter(|(key, _)| is_own(key));
        own.map(|(_, value)| &**value).collect::<Vec<_>>().join(",")
    };
    let in_path = |pattern: &Regex| {
        pattern.captures(&of("cgroup")).map_or_else(String::new, |it| it[1].replace('_', "-"))
    };
    let value = |&label: &&str| match label {
        "container" => in_path(&CONTAINER),
        "pod" => in_path(&POD),
        _ => of(label),
    };
    KEYED[..KEY_LABELS].iter().map(|label| LabelValue::of(&value(label))).collect()
}
