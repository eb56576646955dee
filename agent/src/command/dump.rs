//! `spe-agent dump`

use std::io;

use anyhow::Result;

use super::recording::{InputArgs, metadata_of};
use crate::{
    datafile::{Entry, Payload},
    output::{
        packets::{self, PacketLines},
        report::Remarks,
        write_whole,
    },
    progress::Progress,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let reader = args.input.open()?.into_reader()?.without_sideband();
    // A bar would get between the lines on a terminal, or in a pager.
    let is_to_file = metadata_of(io::stdout())?.is_file();
    let mut progress = is_to_file.then(|| Progress::new(reader.size()));
    let (mut lines, mut text, mut has_packets) = (PacketLines::default(), String::new(), false);
    let out = &mut io::stdout().lock();
    let (_, trouble) = reader.read(|entry, _, done| {
        let Entry::Spe(Payload { ring, bytes, offset, whole_size }) = entry else { return Ok(()) };
        if offset == 0 {
            lines.finish(&mut text)?;
            packets::heading(ring, whole_size, &mut text)?;
        }
        lines.add(&bytes, offset, whole_size, &mut text)?;
        write_whole(out, &text)?;
        text.clear();
        has_packets = true;
        if let Some(progress) = &mut progress {
            progress.show(done);
        }
        Ok(())
    })?;
    lines.finish(&mut text)?;
    write_whole(out, &text)?;
    drop(progress);

    let mut remarks = Remarks { warnings: trouble.warnings, notes: trouble.notes };
    if !has_packets {
        remarks.notes.push("the recording holds no SPE data; `export` lists other samples".into());
    }
    remarks.log();
    Ok(())
}
