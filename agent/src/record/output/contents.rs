//! What a file's records refer to, and its feature sections must describe. Makes no system calls.

use std::{collections::BTreeMap, sync::Arc};

use perf_event_open_sys::bindings as abi;

use crate::{
    record::{
        encode::{
            Mmap2, RecordView,
            features::{self, Feature},
        },
        host::LoadedProgram,
    },
    symbol::{BuildId, KERNEL_NAME},
};

#[derive(Default)]
pub struct Contents {
    /// Keyed by DSO name, and whether it is kernel code. `None` unless the name has exactly one id.
    build_ids: BTreeMap<(Box<[u8]>, bool), Option<BuildId>>,
    programs: BTreeMap<u32, Arc<LoadedProgram>>,
    btf: BTreeMap<u32, Arc<[u8]>>,
    pub aux_index: Vec<[u64; 2]>,
}

impl Contents {
    pub fn add_mapping(&mut self, Mmap2 { task, name, build_id, protection, .. }: Mmap2) {
        if protection & nix::libc::PROT_EXEC == 0 {
            return;
        }
        let name = if name.starts_with(KERNEL_NAME.as_bytes()) {
            KERNEL_NAME.as_bytes().into()
        } else {
            name
        };
        let known =
            self.build_ids.entry((name, task.is_none())).or_insert_with(|| build_id.clone());
        known.take_if(|known| Some(&*known) != build_id.as_ref());
    }

    /// Returns the features for the program and its BTF, unless the file has them already.
    pub fn add_program(&mut self, program: &Arc<LoadedProgram>) -> Vec<Feature> {
        let LoadedProgram { description, btf } = &**program;
        let mut new = Vec::new();
        if self.programs.insert(description.program.id.0, Arc::clone(program)).is_none() {
            new.push(features::bpf_programs([description].into_iter()));
        }
        if let Some(btf) = btf
            && self.btf.insert(description.btf_id, Arc::clone(btf)).is_none()
        {
            new.push(features::bpf_btf([(description.btf_id, &**btf)].into_iter()));
        }
        new
    }

    /// Bounds memory in pipe mode, which has no features at the end and may repeat one harmlessly.
    pub fn forget_many_programs(&mut self) {
        const MANY: usize = 1024;
        if self.programs.len() > MANY {
            (self.programs, self.btf) = Default::default();
        }
    }

    pub fn features(&self) -> [Feature; 4] {
        let build_ids = (self.build_ids.iter())
            .filter_map(|((name, is_kernel), id)| Some((&**name, *is_kernel, id.as_ref()?)));
        [
            features::build_ids(build_ids),
            features::aux_index(&self.aux_index),
            features::bpf_programs(self.programs.values().map(|program| &program.description)),
            features::bpf_btf(self.btf.iter().map(|(id, btf)| (*id, &**btf))),
        ]
    }
}

#[derive(Clone, Copy, Default)]
pub struct Losses {
    /// Lost sideband records: of tasks, mappings and context switches.
    pub records: u64,
    pub truncations: u64,
}

impl Losses {
    pub fn notice(&mut self, record: RecordView<'_>) {
        match (record.kind(), record.body()) {
            (abi::PERF_RECORD_LOST, &[_, count]) => self.records += count,
            (abi::PERF_RECORD_AUX, &[_, _, flags]) => {
                self.truncations += u64::from(flags as u32 & abi::PERF_AUX_FLAG_TRUNCATED != 0);
            }
            _ => {}
        }
    }
}
