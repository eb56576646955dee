//! `--debug-probes`: the probes' own log.

use std::os::fd::BorrowedFd;

use anyhow::{Context, Result};
use aya_log::EbpfLogger;

use super::ProgramInfo;

pub struct ProbeLog(EbpfLogger<ProbeLogger>);

struct ProbeLogger;

impl ProbeLog {
    /// aya-log finds its ring through a program that uses it.
    pub fn open(program: BorrowedFd<'_>) -> Result<Self> {
        let id = ProgramInfo::of(program)?.id;
        let logger = EbpfLogger::init_from_id_with_logger(id.0, ProbeLogger);
        logger.map(Self).context("cannot read the probes' log")
    }

    /// Shows what has been logged since the last call.
    pub fn flush(&mut self) {
        self.0.flush();
    }
}

impl log::Log for ProbeLogger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        log::info!("probe: {}", record.args());
    }

    fn flush(&self) {}
}
