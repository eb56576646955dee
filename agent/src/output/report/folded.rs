//! A line for each call stack, as flame graph tools read it: `outer;inner WEIGHT`.

use std::{fmt::Write as _, io::Write};

use anyhow::Result;

use super::{RecordingReport, frames_of_keys, print_lines};
use crate::{
    model::{Line, Rank, RecordingProfile},
    output::inert,
};

pub fn print(report: &RecordingReport<'_>, out: &mut impl Write) -> Result<()> {
    let table = report.table;
    print_lines(out, &report.lines(), |lines, _| {
        let mut text = String::new();
        for &line in lines {
            let keys = frames_of_keys(table, line).map(|key| frame(&key));
            let frames: Vec<_> = keys.chain(line.stack().iter().map(|name| frame(name))).collect();
            match weight(table, line) {
                0 => {}
                weight => writeln!(text, "{} {weight}", frames.join(";"))?,
            }
        }
        Ok(text)
    })
}

fn weight(table: &RecordingProfile, line: Line<'_>) -> u64 {
    match table.rank {
        Rank::Sampled(_) => table.rank.samples(&line.counts()),
        _ => line.weight(),
    }
}

/// Makes `name` safe, since the format has no escapes. A semicolon would split the frame, a `#` may
/// start a comment, and a number after a blank would pass for a second weight.
fn frame(name: &str) -> String {
    let mut name = inert::line(name).trim().replace(';', ":");
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if let Some((start, last)) = name.rsplit_once(char::is_whitespace).filter(|it| is_number(it.1))
    {
        name = format!("{start}_{last}");
    }
    if name.is_empty() || name.starts_with('#') {
        name.insert(0, '_');
    }
    name
}
