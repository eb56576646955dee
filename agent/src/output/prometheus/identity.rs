//! A target's labels. They leave out all that changes when it is reloaded or restarted, and all
//! addresses. So targets of the same name share their series.

use super::sheet::Text;
use crate::model::{Label, TargetOwner};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    pub(super) kind: &'static str,
    /// The program, module or file that holds the target.
    pub(super) object: Text,
    pub(super) name: Text,
}

impl Identity {
    /// `program` names the BPF program that holds the target, if one does.
    pub fn of(label: &Label, program: Option<&str>) -> Self {
        let (kind, object) = match &label.owner {
            TargetOwner::Program(_) => ("bpf", program.unwrap_or_default()),
            TargetOwner::Kernel => ("kernel", "vmlinux"),
            TargetOwner::Module(module) => ("kernel", &**module),
            TargetOwner::File(file) => ("user", &**file),
        };
        Self { kind, object: Text::of(object), name: Text::of(&label.shared_name) }
    }

    pub(super) fn labels(&self) -> Vec<(&'static str, &str)> {
        vec![("kind", self.kind), ("object", &self.object.0), ("target", &self.name.0)]
    }
}
