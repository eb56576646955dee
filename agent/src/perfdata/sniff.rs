//! Says what a file seems to be, when it is not what was asked for.

use crate::spe::Records;

/// How many bytes at a file's start are examined.
pub const SAMPLE_SIZE: usize = 512;

const UNPACK: &str = "unpack it, and name the perf.data inside";
const RECORD: &str = "name a file that `perf record` wrote";

/// Each magic number's offset, its bytes, what it stands for, and the remedy.
const SIGNATURES: [(usize, &[u8], &str, &str); 9] = [
    (0, b"PERFILE2", "a perf.data file", "leave --raw out"),
    (0, b"2ELIFREP", "a perf.data file", "leave --raw out"),
    (0, b"PERFFILE", "a perf.data from before Linux 3.4", "record again with a newer perf"),
    (0, b"BZh", "compressed with bzip2", "pipe `bzip2 -dc FILE` into -i -"),
    (0, b"PK\x03\x04", "a zip archive", UNPACK),
    (257, b"ustar", "a tar archive", UNPACK),
    (0, b"\x7fELF", "an ELF file", RECORD),
    (0, b"PAR1", "a Parquet file", RECORD),
    (0, b"\xff\xfe", "UTF-16 text", "if a shell's `>` wrote it, copy the recording as a file"),
];

/// Completes "FILE …" for anything that is known not to be a raw SPE buffer.
pub fn other_than_spe(start: &[u8]) -> Option<String> {
    let start = &start[..start.len().min(SAMPLE_SIZE)];
    let is_at = |at: usize, signature| start.get(at..).is_some_and(|it| it.starts_with(signature));
    if start.is_empty() {
        return Some("is empty; check that the recorder ran".into());
    }
    let signed = SIGNATURES.into_iter().find(|&(at, signature, ..)| is_at(at, signature));
    let (.., what, remedy) =
        signed.or_else(|| is_text(start).then_some((0, &[], "text", RECORD)))?;
    Some(format!("seems to be {what}; {remedy}"))
}

/// Completes "FILE …" for anything but a `perf.data` file.
pub fn other_than_perf_data(start: &[u8]) -> String {
    other_than_spe(start).unwrap_or_else(|| {
        let mut records = Records::new(&start[..start.len().min(SAMPLE_SIZE)]);
        if records.any(|record| record.pc.is_some() && record.operation.is_some()) {
            "seems to be a raw SPE buffer; add --raw, and --midr for memory levels".into()
        } else {
            format!("is no perf.data file; {RECORD}, or add --raw for a raw SPE buffer")
        }
    })
}

pub fn is_text(bytes: &[u8]) -> bool {
    // The last character may have been cut.
    let mut chunks = bytes.utf8_chunks();
    chunks.next().is_some_and(|first| {
        chunks.next().is_none()
            && !first.valid().is_empty()
            && first.valid().chars().all(|it| !it.is_control() || it.is_whitespace())
    })
}
