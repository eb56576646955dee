//! Builds pprof's `profile.proto`, packed with gzip.

use std::io::Write;

use anyhow::Result;
use flate2::{Compression, GzBuilder};
use indexmap::IndexSet;
use prost::Message;

use super::{file::PPROF_COMMENT, inert};

// In these messages, a name is a position in the profile's strings.

#[derive(Message)]
struct PprofProfile {
    #[prost(message, repeated, tag = "1")]
    value_types: Vec<PprofValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<PprofSample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<PprofLocation>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<PprofFunction>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, repeated, tag = "13")]
    comments: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_value_type: i64,
}

#[derive(Message)]
struct PprofValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct PprofSample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<PprofLabel>,
}

#[derive(Message)]
struct PprofLabel {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct PprofLocation {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<PprofLine>,
}

#[derive(Message)]
struct PprofLine {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct PprofFunction {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}

pub struct PprofBuilder {
    profile: PprofProfile,
    strings: IndexSet<String>,
    /// The positions of the functions' names.
    functions: IndexSet<i64>,
}

impl PprofBuilder {
    /// Each measure has a name and a unit. The one at `shown` is what a viewer shows first.
    pub fn new<'a>(
        measures: impl Iterator<Item = (&'a str, &'a str)>,
        shown: Option<usize>,
    ) -> Self {
        let (profile, strings) = (PprofProfile::default(), IndexSet::from([String::new()]));
        let mut builder = Self { profile, strings, functions: IndexSet::new() };
        builder.profile.value_types = measures
            .map(|(name, unit)| PprofValueType {
                name: builder.position(name),
                unit: builder.position(unit),
            })
            .collect();
        builder.profile.default_value_type =
            shown.map_or(0, |it| builder.profile.value_types[it].name);
        builder
    }

    /// `stack` has the outermost function first, and `values` one for each measure.
    pub fn add(
        &mut self,
        stack: &[impl AsRef<str>],
        labels: &[(&str, String)],
        values: impl Iterator<Item = u64>,
    ) {
        let locations = stack.iter().rev().map(|name| {
            let name = self.position(name.as_ref());
            self.functions.insert_full(name).0 as u64 + 1
        });
        let locations = locations.collect();
        let labels = labels
            .iter()
            .map(|(key, text)| PprofLabel { key: self.position(key), text: self.position(text) })
            .collect();
        let values = values.map(|value| value.try_into().unwrap_or(i64::MAX)).collect();
        self.profile.samples.push(PprofSample { locations, values, labels });
    }

    pub fn comment(&mut self, text: &str) {
        let position = self.position(text);
        self.profile.comments.push(position);
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        let Self { mut profile, strings, functions } = self;
        for (name, id) in functions.into_iter().zip(1..) {
            profile.functions.push(PprofFunction { id, name });
            profile.locations.push(PprofLocation { id, lines: vec![PprofLine { function: id }] });
        }
        profile.strings = strings.into_iter().collect();
        let mut packer =
            GzBuilder::new().comment(PPROF_COMMENT).write(Vec::new(), Compression::default());
        packer.write_all(&profile.encode_to_vec())?;
        Ok(packer.finish()?)
    }

    fn position(&mut self, text: &str) -> i64 {
        self.strings.insert_full(inert::line(text).into_owned()).0 as i64
    }
}
