//! Where user functions are looked for, and within which limits.

use std::path::Path;

use crate::base::Process;

#[derive(Default)]
pub struct FunctionLookup<'a> {
    /// The processes in whose mount namespaces files are looked up. If empty, the agent's is used.
    pub processes: &'a [Process],
    pub force: bool,
    /// More functions than this are an error.
    pub limit: usize,
    /// The processes that a filter names. Their code, and that of `program`, may call the targets.
    pub counted: &'a [Process],
    pub program: Option<&'a Path>,
    /// Whether the uprobes will be only in a command that the agent starts.
    pub is_for_command: bool,
    /// How many return sites may get probes.
    pub return_sites: usize,
}
