//! The flags that say how `stat` prints.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;

use crate::{output::Format, sys::Aggregation};

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct StatOutputArgs {
    /// Text goes to stderr; the others go to stdout [default: what the extension of -o says, or text]
    #[arg(long, value_enum, group = "style", ignore_case = true)]
    format: Option<FormatName>,
    /// perf's CSV, on stderr, with this separator
    #[arg(short = 'x', long, value_name = "SEP", group = "style", value_parser = NonEmptyStringValueParser::new())]
    field_separator: Option<String>,
    /// perf's JSON, on stderr
    #[arg(short, long, visible_alias = "json", group = "style")]
    json_output: bool,
    /// With -x or -j, give each target its own rows in place of their sum
    #[arg(long)]
    pub per_target: bool,
    /// Give each CPU its own rows
    #[arg(short = 'A', long, group = "aggregation")]
    no_aggr: bool,
    /// Give each core its own rows
    #[arg(long, group = "aggregation")]
    per_core: bool,
    /// Give each socket its own rows
    #[arg(long, group = "aggregation")]
    per_socket: bool,
    /// Give each NUMA node its own rows
    #[arg(long, group = "aggregation")]
    per_node: bool,
    /// Give each thread its own rows, as --by comm,tid does
    #[arg(long, group = "aggregation")]
    pub per_thread: bool,
    /// Print only the metrics
    #[arg(long)]
    pub metric_only: bool,
    /// Write the results to this file
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Add to the file of -o in place of replacing it
    #[arg(long)]
    pub append: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatName {
    Text,
    Csv,
    Json,
    /// One page, with charts, at the end
    Html,
    /// pprof's profile, packed with gzip, at the end
    Pprof,
    /// The calls of --slowest or --above on a timeline, which Perfetto opens
    Trace,
}

impl StatOutputArgs {
    pub fn aggregation(&self) -> Option<Aggregation> {
        let flags = [
            (self.no_aggr, Aggregation::Cpu),
            (self.per_core, Aggregation::Core),
            (self.per_socket, Aggregation::Socket),
            (self.per_node, Aggregation::Node),
        ];
        flags.into_iter().find(|it| it.0).map(|it| it.1)
    }

    pub fn format(&self) -> Option<Format> {
        Some(match (&self.field_separator, self.format) {
            (Some(separator), _) if separator == "\\t" => {
                Format::PerfCsv { separator: "\t".to_owned() }
            }
            (Some(separator), _) => Format::PerfCsv { separator: separator.clone() },
            _ if self.json_output => Format::PerfJson,
            (_, Some(FormatName::Csv)) => Format::Csv,
            (_, Some(FormatName::Json)) => Format::Json,
            (_, Some(FormatName::Html)) => Format::Html,
            (_, Some(FormatName::Pprof)) => Format::Pprof,
            (_, Some(FormatName::Trace)) => Format::Trace,
            (_, Some(FormatName::Text)) => Format::Text,
            (_, None) => return None,
        })
    }
}
