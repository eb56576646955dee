//! The module or the file that a function is in, which may be replaced in mid-run.

use std::{fs, mem, os::unix::fs::MetadataExt, path::PathBuf};

use anyhow::{Result, anyhow, bail};

use super::AttachedTarget;
use crate::{
    base::{FileId, NeedsRestart, Note, Topic},
    model::Status,
    output::Notes,
    session::backend::Backend,
    targets::{
        KernelFunction, KernelFunctions, KernelSpec, MAX_TARGETS, Pattern, TargetKind, ThreadFilter,
    },
};

pub struct ModuleOrigin {
    name: String,
    /// Differs each time that the module is loaded. `None` while it is not loaded.
    instance: Option<u64>,
    pub state: OriginState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OriginState {
    Known,
    Unloaded,
    /// The module was loaded again, and the function could not be probed.
    Eluded,
}

/// Uprobes stay on the old file when a new one takes its path, as in an upgrade.
pub struct FileOrigin {
    path: PathBuf,
    identity: FileId,
    is_replaced: bool,
}

impl AttachedTarget {
    pub fn can_be_reloaded(&self) -> bool {
        self.target.reload_tracker.is_some() || self.module.is_some()
    }

    /// Whether the target's code now runs from a program, a file or a module that has no probes.
    pub(super) fn is_replaced(&self) -> bool {
        self.has_unprobed_successor
            || self.file.as_ref().is_some_and(|file| file.is_replaced)
            || self.module.as_ref().is_some_and(|module| module.state == OriginState::Eluded)
    }

    /// Detaches from a module that was unloaded, and attaches to one that was loaded again.
    /// `backend` is `None` while the target is detached. Returns whether [`Self::own_code`] may
    /// have changed.
    pub fn follow_module<'a>(
        &mut self,
        kernel: impl FnOnce() -> Result<&'a KernelFunctions, &'a anyhow::Error>,
        backend: Option<&dyn Backend>,
        notes: &mut Notes,
    ) -> bool {
        let Some(module) = &mut self.module else { return false };
        let now = instance(&module.name);
        if mem::replace(&mut module.instance, now) == now {
            return false;
        }
        self.probes.clear();
        let TargetKind::Kernel(old) = &mut self.target.code else {
            module.state = OriginState::Eluded;
            let text = format!("the module of a point of {} was unloaded", self.target.label);
            notes.add(Note::new(Topic::NeedsRestart, text));
            return false;
        };
        // Other code may get its addresses.
        (old.code, old.cold, old.btf) = (None, Vec::new(), None);
        if now.is_none() {
            module.state = OriginState::Unloaded;
            notes.note(format_args!("{} was unloaded", self.target.label));
            return true;
        }
        module.state = OriginState::Known;
        self.current.news += Status::RELOADED;
        let kernel = kernel().map_err(|error| anyhow!("{error:#}"));
        let moved = kernel.and_then(|kernel| module.find(&old.name, kernel)).and_then(|new| {
            self.target.code = TargetKind::Kernel(new);
            backend.map_or(Ok(()), |backend| self.attach(backend))
        });
        let label = &self.target.label;
        if let Err(error) = moved {
            if let Some(module) = &mut self.module {
                module.state = OriginState::Eluded;
            }
            notes.add(Note::of_error(
                format_args!("{label} was reloaded, and is not counted"),
                &error,
            ));
        } else {
            notes.note(format_args!("{label} was reloaded, and is counted again"));
        }
        true
    }

    /// Stops tracking a file that was replaced. The new file has a target of its own by now, if it
    /// has the function.
    pub fn accept_replacement(&mut self) {
        self.file.take_if(|file| file.at_path().is_some_and(|now| now != file.identity));
    }

    pub fn check_file(&mut self, notes: &mut Notes) {
        let Some(file) = self.file.as_mut().filter(|file| !file.is_replaced) else { return };
        file.is_replaced = file.at_path().is_some_and(|now| now != file.identity);
        if file.is_replaced {
            let (path, label) = (file.path.display(), &self.target.label);
            let text =
                format!("{path} was replaced, and the probes of {label} are not in the new file");
            notes.add(Note::new(Topic::NeedsRestart, text));
        }
    }
}

impl ModuleOrigin {
    pub fn of(code: &TargetKind) -> Option<Self> {
        let name = match code {
            TargetKind::Kernel(function) => function.module.as_ref(),
            _ => code.span()?.functions().find_map(|function| function.module.as_ref()),
        }?;
        Some(Self {
            name: name.clone(),
            instance: Some(instance(name)?),
            state: OriginState::Known,
        })
    }

    /// Looks up the function `name` in the module as it is loaded now.
    fn find(&self, name: &str, kernel: &KernelFunctions) -> Result<KernelFunction> {
        let module = Some(Pattern::Exact(self.name.clone()));
        let spec = KernelSpec::Name { module, name: Pattern::Exact(name.to_owned()) };
        let (mut found, _) = kernel.resolve(&spec, MAX_TARGETS, true)?;
        found.retain(|function| function.name == name);
        let Ok([function]) = <[_; 1]>::try_from(found) else {
            bail!(NeedsRestart("no single function has its name"))
        };
        Ok(function)
    }
}

/// Identifies one load of a live module by a sysfs inode number, which is new for each file.
fn instance(module: &str) -> Option<u64> {
    let state = format!("/sys/module/{module}/initstate");
    let instance = fs::metadata(&state).ok()?.ino();
    (fs::read_to_string(&state).ok()?.trim() == "live").then_some(instance)
}

impl FileOrigin {
    /// `None` if only running processes are counted, which keep the file that they have mapped.
    pub fn of(code: &TargetKind, filter: &ThreadFilter) -> Option<Self> {
        let binary = &code.user().filter(|_| !filter.has_fixed_processes())?.binary;
        let (path, identity) = (binary.path().to_owned(), binary.identity());
        let file = Self { path, identity, is_replaced: false };
        (file.at_path() == Some(identity)).then_some(file)
    }

    fn at_path(&self) -> Option<FileId> {
        fs::metadata(&self.path).ok().as_ref().map(FileId::of)
    }
}
