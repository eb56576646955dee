//! All that a run asks of single calls, whatever their targets.

use agent_common::threads::{ARGUMENTS, MAX_FETCHES, RowKey, ThreadSettings, VALUE_WORDS};
use anyhow::{Context, Result, ensure};

use super::{
    condition::{self, FilterComparison},
    value::{CallValue, ValueOrigin},
};

#[derive(Clone, Debug, Default)]
pub struct CallQuery {
    /// What calls are split by, in the order given.
    pub keys: Vec<CallValue>,
    pub(super) comparisons: Vec<FilterComparison>,
    /// What the probes read: the keys but the caller, and then what only the filter needs.
    pub(super) fetched: Vec<CallValue>,
    /// Whether slow calls are kept, with all their arguments.
    pub keeps_calls: bool,
}

impl CallQuery {
    /// A call must pass all the `filters`.
    pub fn new(keys: &[CallValue], filters: &[String], keeps_calls: bool) -> Result<Self> {
        let parse =
            |text: &str| condition::parse(text).with_context(|| format!("bad --filter {text:?}"));
        filters.iter().try_for_each(|text| parse(text).map(drop))?;
        let all = (!filters.is_empty()).then(|| parse(&format!("({})", filters.join(") && ("))));
        let (keys, comparisons) = (distinct(keys.iter()), all.transpose()?.unwrap_or_default());
        let values = keys.iter().chain(comparisons.iter().map(|it| &it.value));
        let fetched = distinct(values.filter(|it| it.origin != ValueOrigin::Caller));
        let query = Self { keys, comparisons, fetched, keeps_calls };
        ensure!(
            query.fetched.len() <= MAX_FETCHES && query.place(query.fetched.len()) <= VALUE_WORDS,
            "--by and --filter read at most {MAX_FETCHES} values, of which two can be strings; name fewer"
        );
        Ok(query)
    }

    /// Whether the probes have no need to look at single calls.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && !self.has_filter() && !self.keeps_calls
    }

    pub fn has_filter(&self) -> bool {
        !self.comparisons.is_empty()
    }

    pub fn is_by(&self, origin: ValueOrigin) -> bool {
        self.keys.iter().any(|key| key.origin == origin)
    }

    /// Whether a call is counted only as it ends, because its result is needed for that.
    pub fn defers(&self) -> bool {
        self.fetched.iter().any(|value| value.origin == ValueOrigin::Result)
    }

    /// Whether the probes must know if a call is in an interrupt, which works for no task.
    pub fn asks_for_task(&self) -> bool {
        self.keeps_calls || !self.fetched.iter().all(CallValue::is_register)
    }

    /// The word of a row's key for a value that is a plain number, such as the thread.
    pub fn word_in(&self, key: &RowKey, origin: ValueOrigin) -> Option<u64> {
        let index = self.fetched[..self.key_fetches()].iter().position(|it| it.origin == origin)?;
        Some(key.values[self.place(index)])
    }

    /// The settings that depend on the query alone.
    pub fn settings(&self) -> ThreadSettings {
        let is_needed = |&number: &usize| {
            self.keeps_calls
                || self.fetched.iter().any(|it| it.origin == ValueOrigin::Argument(number))
        };
        ThreadSettings {
            has_rows: (!self.keys.is_empty()).into(),
            by_caller: self.is_by(ValueOrigin::Caller).into(),
            defers: self.defers().into(),
            fetches: self.fetched.len() as u32,
            tests: self.comparisons.len() as u32,
            key_fetches: (1 << self.key_fetches()) - 1,
            arguments: (0..ARGUMENTS).filter(is_needed).map(|number| 1 << number).sum(),
            value_words: self.place(self.fetched.len()) as u32,
            key_bytes: RowKey::size(self.place(self.key_fetches())) as u32,
            keeps_calls: self.keeps_calls.into(),
            ..ThreadSettings::default()
        }
    }

    fn key_fetches(&self) -> usize {
        self.keys.len() - usize::from(self.is_by(ValueOrigin::Caller))
    }

    /// The first word of the fetch with this index.
    pub(super) fn place(&self, index: usize) -> usize {
        self.fetched[..index].iter().map(CallValue::words).sum()
    }

    pub(super) fn index_of(&self, value: &CallValue) -> usize {
        self.fetched.iter().position(|it| it == value).expect("each value is fetched")
    }
}

fn distinct<'a>(values: impl Iterator<Item = &'a CallValue>) -> Vec<CallValue> {
    let mut found = Vec::new();
    values.for_each(|value| found.extend((!found.contains(value)).then(|| value.clone())));
    found
}
