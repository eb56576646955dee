//! `spe-agent dump`

use anyhow::Result;

use super::recording::InputArgs;
use crate::{
    output::{
        packets::{self, PacketLines},
        report::Remarks,
    },
    perfdata::{Entry, Payload},
    progress::Progress,
    symbol::SearchPaths,
};

#[derive(clap::Args)]
pub struct DumpArgs {
    #[command(flatten)]
    pub input: InputArgs,
}

pub fn run(args: &DumpArgs) -> Result<()> {
    let source = args.input.open()?;
    let mut out = source.destination(None, &SearchPaths::default())?;
    let reader = source.into_reader()?.without_sideband();
    // A bar would get between the lines on a terminal, or in a pager.
    let is_to_file = out.file().metadata()?.is_file();
    let mut progress = is_to_file.then(|| Progress::new(reader.size()));
    let (mut lines, mut text, mut has_packets) = (PacketLines::default(), String::new(), false);
    let (_, trouble) = reader.read(|entry, _, done| {
        let Entry::Spe(Payload { ring, bytes, offset, whole_size }) = entry else { return Ok(()) };
        if offset == 0 {
            lines.finish(&mut text)?;
            packets::heading(ring, whole_size, &mut text)?;
        }
        lines.add(&bytes, offset, whole_size, &mut text)?;
        out.write(text.as_bytes())?;
        text.clear();
        has_packets = true;
        if let Some(progress) = &mut progress {
            progress.show(done);
        }
        Ok(())
    })?;
    lines.finish(&mut text)?;
    out.write(text.as_bytes())?;
    drop(progress);

    let mut remarks = Remarks { warnings: trouble.warnings, notes: trouble.notes };
    if !has_packets {
        remarks.notes.push("the recording holds no SPE data; `export` lists other samples".into());
    }
    remarks.log();
    Ok(())
}
