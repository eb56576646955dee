//! The format that a file's extension promises. Pure.

use std::path::Path;

use anyhow::{Result, bail};

const COMPRESSED: &[&str] = &[
    "7z", "br", "bz2", "gz", "gzip", "lz", "lz4", "lzma", "lzo", "rar", "snappy", "svgz", "tar",
    "tbz2", "tgz", "txz", "tzst", "xz", "z", "zip", "zst", "zstd",
];
/// Extensions that promise a format, ours first. Others, such as `txt`, `log` and `out`, do not.
const FORMATS: &[&str] = &[
    "csv",
    "tsv",
    "json",
    "jsonl",
    "ndjson",
    "html",
    "htm",
    "folded",
    "parquet",
    "arrow",
    "avif",
    "avro",
    "bmp",
    "cbor",
    "db",
    "doc",
    "docx",
    "dot",
    "duckdb",
    "eps",
    "feather",
    "gif",
    "h5",
    "ico",
    "jpeg",
    "jpg",
    "msgpack",
    "npy",
    "ods",
    "odt",
    "orc",
    "pb",
    "pdf",
    "pftrace",
    "png",
    "pprof",
    "ppt",
    "pptx",
    "prom",
    "ps",
    "rtf",
    "speedscope",
    "sql",
    "sqlite",
    "sqlite3",
    "svg",
    "tex",
    "tif",
    "tiff",
    "toml",
    "webp",
    "xhtml",
    "xls",
    "xlsx",
    "xml",
    "yaml",
    "yml",
];
/// `.data` alone is too common to promise a recording.
const RECORDING: &str = "perf.data";
/// pprof is always compressed.
const PPROF: &str = "pb.gz";

/// A format that a command can write.
pub trait Extensions: Clone {
    /// The extensions that suit the format, the usual one first.
    fn extensions(&self) -> &'static [&'static str];
}

/// The format that the `flagged` one and the name of `path` agree on. Without either, it is the first
/// of `choices`.
pub fn format_for<F: Extensions>(
    path: Option<&Path>,
    flagged: Option<F>,
    choices: &[F],
) -> Result<F> {
    let promised = path.and_then(promise);
    let (Some(path), Some(promised)) = (path.map(Path::display), promised) else {
        return Ok(flagged.unwrap_or_else(|| choices[0].clone()));
    };
    let suits = |format: &F| format.extensions().contains(&promised);
    let offered = if flagged.is_some() { flagged.as_slice() } else { choices };
    if let Some(format) = offered.iter().find(|format| suits(format)) {
        return Ok(format.clone());
    }
    let endings: Vec<_> = offered.iter().map(|it| format!(".{}", it.extensions()[0])).collect();
    let remedy = format!("end the name in {}", endings.join(" or "));
    let what = if promised == RECORDING { "a recording" } else { &promised.to_uppercase() };
    if COMPRESSED.contains(&promised) {
        bail!("the name {path} promises a compressed file; {remedy}, and compress it afterwards");
    } else if choices.iter().any(suits) {
        bail!("the name {path} promises {what}, but a flag asks for another format; {remedy}");
    }
    bail!("the name {path} promises {what}, which this command does not write; {remedy}")
}

fn promise(path: &Path) -> Option<&'static str> {
    let name = format!(".{}", path.file_name()?.to_string_lossy().trim_end().to_lowercase());
    let mut known = [PPROF].iter().chain(COMPRESSED).chain(FORMATS).chain(&[RECORDING]).copied();
    // A file that is called `csv` has no extension.
    known.find(|&it| {
        let stem = name.strip_suffix(it).and_then(|rest| rest.strip_suffix('.'));
        stem.is_some_and(|stem| !stem.is_empty() || it == RECORDING)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::output::Format;

    fn choose(name: &str, flagged: Option<Format>) -> Result<Format> {
        format_for(Some(Path::new(name)), flagged, &Format::CHOICES)
    }

    #[test]
    fn a_name_chooses_the_format_or_agrees_with_the_flags() {
        let perfs = |separator: &str| Format::PerfCsv { separator: separator.into() };
        for (name, flagged, format) in [
            ("a.CSV", None, Format::Csv),
            ("a.gz/b.ndjson", None, Format::Json),
            ("a.htm", None, Format::Html),
            ("csv", None, Format::Text),
            ("run.data", None, Format::Text),
            ("a.csv.1", None, Format::Text),
            ("a.log", Some(Format::Csv), Format::Csv),
            ("a.csv", Some(perfs(";")), perfs(";")),
            ("a.tsv", Some(perfs("\t")), perfs("\t")),
            ("a.json", Some(Format::PerfJson), Format::PerfJson),
        ] {
            assert_eq!(choose(name, flagged).unwrap(), format, "{name}");
        }
    }

    #[test]
    fn a_promise_that_cannot_be_kept_is_refused() {
        for (name, flagged, words) in [
            ("a.svg", None, "SVG, which this command does not write; end the name in .txt or .csv"),
            ("a.PDF", Some(Format::Html), "does not write; end the name in .html"),
            ("a.parquet", None, "does not write"),
            ("a.csv.gz", Some(Format::Csv), "end the name in .csv, and compress it afterwards"),
            ("a.csv", Some(Format::Json), "a flag asks for another format; end the name in .json"),
            ("perf.data", None, "promises a recording"),
            ("old.perf.data", None, "promises a recording"),
        ] {
            let error = choose(name, flagged).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
