//! The probes that hold threads for one set of files, and the threads that rescue those.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock, mpsc},
};

use agent_common::moves::{ProbedFile, Stage};
use anyhow::{Context, Result, ensure};

use super::{
    file::GuardedFile,
    holds::Holds,
    hook,
    rescue::{Reasons, Rescue, Rescuer},
};
use crate::{
    probe::{MOVES, Probes},
    sys::bpf::{Array, Unlinked},
};

pub struct Watch {
    /// The fields are dropped in this order, so that no process stays stopped.
    _hook: Probes,
    _holds: Holds,
    rescuer: Arc<Rescuer>,
    pub rescues: mpsc::Receiver<Rescue>,
    /// How many mappings have been made to read the files.
    pub reads: Array<u64>,
}

impl Watch {
    pub fn new(files: Vec<GuardedFile>) -> Result<Self> {
        let mut object = Unlinked::parse(MOVES)?;
        let query = object.array("QUERY", 1)?;
        let inodes = object.create("FILES", files.len() as u32)?;
        let reads = object.array("READS", 1)?;
        let stages = object.array("STAGES", Stage::PLACES)?;
        let (holds, ring) = (object.ring("HOLDS", None)?, object.ring("MOVES", None)?);
        let object = object.link()?;

        let (moved, reports) = mpsc::channel();
        let (reasons, origins) = (Reasons { ring, unclaimed: Vec::new() }.into(), OnceLock::new());
        let rescuer = Arc::new(Rescuer { files, origins, reasons, stages, moved });
        let holds = Holds::serve(holds, Arc::clone(&rescuer))?;

        let first = rescuer.files.first().context("no file")?;
        let hook = hook::attach(&object, &query, &first.opened)?;
        let mut known = BTreeSet::new();
        for (index, file) in (0..).zip(&rescuer.files) {
            let uprobes = file.uprobes();
            let probed = ProbedFile { index, first: uprobes[0], last: uprobes[uprobes.len() - 1] };
            let inode = hook::inode_of(&file.opened, &query)?;
            ensure!(
                known.insert(inode),
                "overlayfs shows one file as two; name it once, and run as root or with CAP_SYS_ADMIN"
            );
            inodes.set(&inode, &[probed])?;
        }
        Ok(Self { _hook: hook, _holds: holds, rescuer, rescues: reports, reads })
    }

    pub fn files(&self) -> &[GuardedFile] {
        &self.rescuer.files
    }
}
