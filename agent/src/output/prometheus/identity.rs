//! A target's labels. They leave out all that changes when it is reloaded or restarted, and all
//! addresses. So targets of the same name share their series.

use super::sheet::LabelValue;
use crate::model::{Label, TargetOwner};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TargetLabels {
    pub(super) kind: &'static str,
    /// The program, module or file that holds the target.
    pub(super) object: LabelValue,
    pub(super) name: LabelValue,
}

impl TargetLabels {
    /// `program` names the BPF program that holds the target, if one does.
    pub fn of(label: &Label, program: Option<&str>) -> Self {
        let (kind, object) = match &label.owner {
            TargetOwner::Program(_) => ("bpf", program.unwrap_or_default()),
            TargetOwner::Kernel | TargetOwner::SystemCall => ("kernel", "vmlinux"),
            TargetOwner::Module(module) => ("kernel", &**module),
            TargetOwner::File(file) => ("user", &**file),
            TargetOwner::Span => ("span", ""),
        };
        Self { kind, object: LabelValue::of(object), name: LabelValue::of(&label.shared_name) }
    }

    pub(super) fn labels(&self) -> Vec<(&'static str, &str)> {
        vec![("kind", self.kind), ("object", &self.object.0), ("target", &self.name.0)]
    }
}
