//! Finds what was there before the recording.

use anyhow::{Context, Result};

use super::{
    RecordPlan,
    host::{self, KernelImage},
    recorder::Recorder,
};
use crate::{
    base::Process,
    output::Notes,
    perf::RecordScope,
    symbol::{BuildId, Cache, HIDDEN_ADDRESSES, KERNEL_NAME, VDSO_NAME},
};

impl Recorder {
    /// Synthesizes the initial state. Tracking starts before each read, so no change is missed.
    pub(super) fn survey(&mut self, plan: &RecordPlan, notes: &mut Notes) -> Result<()> {
        let cache = Cache::usual().filter(|_| plan.fills_cache);
        if let Some((id, image)) = &self.build_ids.vdso {
            keep(cache.as_ref(), [VDSO_NAME, "vdso"], id, image, notes);
        }
        if plan.record_config.samples_kernel() {
            let kernel = KernelImage::of_host();
            if kernel.is_hidden() {
                notes.note(format_args!("kernel code will have no names: {HIDDEN_ADDRESSES}"));
            } else if let Some(id) = &kernel.build_id {
                keep(
                    cache.as_ref(),
                    [KERNEL_NAME, "kallsyms"],
                    id,
                    kernel.kallsyms.as_bytes(),
                    notes,
                );
            }
            self.survey_kernel(&kernel, plan, notes);
        }
        self.capture.start_tracking()?;
        self.survey_processes(plan, notes)
    }

    fn survey_kernel(&mut self, kernel: &KernelImage, plan: &RecordPlan, notes: &mut Notes) {
        let mut records = kernel.describe();
        records.extend(self.bpf.survey(&kernel.kallsyms));
        if plan.record_config.data_mappings && !kernel.is_hidden() {
            match self.bpf.search_maps() {
                Ok(maps) => records.extend(maps),
                Err(error) => notes.note(format_args!("BPF maps will have no names: {error:#}")),
            }
        }
        for record in records {
            self.history.found(record);
        }
    }

    fn survey_processes(&mut self, plan: &RecordPlan, notes: &mut Notes) -> Result<()> {
        let processes = match &plan.record_config.scope {
            RecordScope::Everyone => {
                host::all_processes().context("cannot read /proc; mount it")?
            }
            RecordScope::Processes(processes) => processes.clone(),
            RecordScope::Command => Vec::new(),
        };
        if !Process::ids_are_the_hosts() && !plan.record_config.events.is_empty() {
            notes.note(
                "context packets have the host's thread ids, so samples may have no names; record in \
                 the host's PID namespace",
            );
        }
        let mut hidden = 0;
        for process in processes {
            let (records, is_hidden) = host::describe(
                process,
                plan.record_config.data_mappings,
                &mut self.build_ids,
                &mut self.moved,
            );
            for record in records {
                self.history.found(record);
            }
            hidden += usize::from(is_hidden);
            // On a large host, the rings would overflow meanwhile.
            self.drain()?;
        }
        if hidden > 0 {
            notes.note(format_args!(
                "{hidden} processes will have no names for their code; reading their mappings needs \
                 CAP_SYS_PTRACE"
            ));
        }
        Ok(())
    }
}

fn keep(
    cache: Option<&Cache>,
    [name, file]: [&str; 2],
    id: &BuildId,
    bytes: &[u8],
    notes: &mut Notes,
) {
    if let Some(cache) = cache
        && let Err(error) = cache.keep(name, id, file, bytes)
    {
        notes.note(format_args!(
            "cannot keep the symbols of {name} in {}: {error}; set PERF_BUILDID_DIR, or give -N",
            cache.0.display()
        ));
    }
}
