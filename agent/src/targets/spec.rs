//! The values of `-b`.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    MAX_TARGETS, Pattern, Program,
    reload_tracker::{ReloadTracker, Trail},
    selector::{Selector, WHERE_TO_LOOK},
    subprogram,
};
use crate::base::ProgramId;

#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    selector: Selector,
    /// The subprograms to select, or `None` for the main function.
    function: Option<Pattern>,
}

impl Spec {
    /// Reads a comma-separated list.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let (mut specs, mut previous) = (Vec::new(), "");
        for text in list.split(',').filter(|text| !text.trim().is_empty()) {
            match (Self::parse(text.trim()), specs.last_mut()) {
                (Ok(spec), _) => specs.push(spec),
                // That comma was part of a file's name.
                (Err(_), Some(Self { selector: Selector::Pinned(path), .. })) => {
                    path.as_mut_os_string().push(format!(",{text}"));
                }
                (Err(_), Some(Self { function: Some(_), .. })) if !text.contains([':', '/']) => {
                    let program =
                        previous.rsplit_once(':').map_or(previous, |(program, _)| program);
                    bail!(
                        "-b needs the program before each subprogram; write {previous},{program}:{}",
                        text.trim()
                    );
                }
                (Err(error), _) => return Err(error),
            }
            previous = text.trim();
        }
        ensure!(!specs.is_empty(), "-b names no program; {WHERE_TO_LOOK}");
        Ok(specs)
    }

    fn parse(text: &str) -> Result<Self> {
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        let is_id = kind.bytes().all(|byte| byte.is_ascii_digit());
        let (value, function) = match kind {
            "name" | "tag" => rest.split_once(':').unwrap_or((rest, "")),
            _ if is_id => ("", rest),
            _ => (rest, ""),
        };
        let selector = match (kind, value.trim()) {
            _ if is_id => Selector::Id(ProgramId(
                kind.parse().map_err(|_| anyhow!("{text:?} is no program id"))?,
            )),
            ("name" | "tag" | "pinned", "") => bail!("-b {kind}: needs a value after the colon"),
            ("name", name) => Selector::Name(Pattern::new(name)),
            ("pinned", path) => Selector::Pinned(path.into()),
            ("tag", tag) => {
                let digits = tag.strip_prefix("0x").unwrap_or(tag);
                let value = u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16);
                Selector::Tag(
                    value.with_context(|| format!("a tag has 16 hex digits, unlike {tag:?}"))?,
                )
            }
            _ if text.starts_with('/') => bail!("-b {text} is a path; write -b pinned:{text}"),
            (name, "") => bail!("-b {name} is no program id; for a name, write -b name:{name}"),
            _ => bail!(
                "-b takes ID, name:NAME, tag:TAG or pinned:PATH, and then perhaps :SUBPROGRAM, \
                 not {text:?}"
            ),
        };
        // bpftool prints an id with a colon after it.
        let function = Some(function.trim()).filter(|name| !name.is_empty()).map(Pattern::new);
        Ok(Self { selector, function })
    }

    /// Whether the program or the function is a glob, which skips what cannot be probed.
    pub fn is_glob(&self) -> bool {
        let Self { selector, function } = self.with_pin_split(Path::exists);
        matches!(selector, Selector::Name(Pattern::Glob(_)))
            || function.is_some_and(|it| it.is_glob())
    }

    /// Returns one `Program` for each function, and at least one. `force` also allows subprograms
    /// that this kernel cannot probe safely. What a glob skips is added to `notes`.
    pub fn open(
        &self,
        force: bool,
        takes_namesakes: bool,
        notes: &mut Vec<String>,
    ) -> Result<Vec<Program>> {
        let Self { selector, function } = self.with_pin_split(Path::exists);
        let mut programs = selector.open(takes_namesakes)?;
        // With `takes_namesakes`, the caller adds those that fit before it refuses the excess.
        ensure!(
            programs.len() <= MAX_TARGETS || takes_namesakes && function.is_none(),
            "more than {MAX_TARGETS} BPF programs have {selector}; narrow it"
        );
        for program in &mut programs {
            program.is_forced = force;
        }
        let Some(function) = function else { return Ok(programs) };
        let (mut functions, mut refusals) = (Vec::new(), Vec::new());
        for program in &programs {
            match subprogram::open(program, &function, force) {
                Ok(found) => functions.extend(found),
                Err(error) if self.is_glob() => refusals.push(error),
                Err(error) => return Err(error),
            }
        }
        if functions.is_empty() && !refusals.is_empty() {
            return Err(refusals.remove(0));
        }
        notes.extend(refusals.iter().map(|error| format!("{error:#}")));
        match programs.as_slice() {
            _ if !functions.is_empty() => Ok(functions),
            [program] => Err(subprogram::not_found(program, &function)),
            _ => bail!(
                "no BPF program with {selector} has a function {function}, which may have been \
                 inlined; search with `spe-agent list functions PATTERN`"
            ),
        }
    }

    /// Returns `None` for an id or a tag, which no reloaded program would share. Programs of the
    /// same name with ids up to `newest` are targets themselves, and do not count as reloads.
    pub fn reload_tracker(&self, current: &Program, newest: ProgramId) -> Option<ReloadTracker> {
        let id = current.info.id;
        let trail = match &self.selector {
            Selector::Id(_) | Selector::Tag(_) => return None,
            Selector::Name(Pattern::Glob(_)) => Trail::Name {
                name: Pattern::Exact(current.program_name().to_owned()),
                highest: newest,
            },
            Selector::Name(name) => Trail::Name { name: name.clone(), highest: newest },
            Selector::Pinned(typed) => {
                // The pin may be absent mid-reload, so split by the name of the function found.
                let split = split_function(typed).filter(|(_, function)| {
                    function.matches(&current.label.name) && !typed.exists()
                });
                Trail::Pin {
                    path: split.map_or(typed.as_path(), |(path, _)| path).into(),
                    held: id,
                }
            }
        };
        Some(ReloadTracker::new(trail, current))
    }

    pub(super) fn pin(&self) -> Option<PathBuf> {
        let Selector::Pinned(path) = self.with_pin_split(Path::exists).selector else {
            return None;
        };
        Some(path)
    }

    /// Splits `:FUNCTION` off a pin's path, unless the path exists as typed.
    fn with_pin_split(&self, exists: impl Fn(&Path) -> bool) -> Self {
        if let Selector::Pinned(typed) = &self.selector
            && !exists(typed)
            && let Some((path, function)) = split_function(typed).filter(|(path, _)| exists(path))
        {
            return Self { selector: Selector::Pinned(path.into()), function: Some(function) };
        }
        self.clone()
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.selector {
            Selector::Id(id) => write!(f, "{id}"),
            Selector::Name(name) => write!(f, "name:{name}"),
            Selector::Tag(tag) => write!(f, "tag:{tag:016x}"),
            Selector::Pinned(path) => write!(f, "pinned:{}", path.display()),
        }?;
        if let Some(function) = &self.function {
            write!(f, ":{function}")?;
        }
        Ok(())
    }
}

fn split_function(typed: &Path) -> Option<(&Path, Pattern)> {
    let (path, function) = typed.to_str()?.rsplit_once(':')?;
    (!function.is_empty() && !function.contains('/'))
        .then(|| (Path::new(path), Pattern::new(function.trim())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_type_and_paste_them() {
        let specs =
            Spec::parse_list(" 12:, name: lb,tag:0x3B185187F1855C4C,pinned:/bpf/a,b,7,\r\n");
        let selectors = [
            Selector::Id(ProgramId(12)),
            Selector::Name(Pattern::new("lb")),
            Selector::Tag(0x3b18_5187_f185_5c4c),
            Selector::Pinned("/bpf/a,b".into()),
            Selector::Id(ProgramId(7)),
        ];
        assert_eq!(specs.unwrap(), selectors.map(|selector| Spec { selector, function: None }));
    }

    #[test]
    fn every_form_takes_a_function_unless_the_path_exists_as_typed() {
        let exists = |path: &Path| ["/bpf/a", "/bpf/a:b"].map(Path::new).contains(&path);
        for (text, selector, function) in [
            ("12:parse", "the id 12", Some("parse")),
            ("name:lb*: p*", "the name lb*", Some("p*")),
            ("tag:3b185187f1855c4c:*", "the tag 3b185187f1855c4c", Some("*")),
            ("pinned:/bpf/a:parse", "the path /bpf/a", Some("parse")),
            ("pinned:/bpf/a:b", "the path /bpf/a:b", None),
            ("pinned:/bpf/a:b:c", "the path /bpf/a:b", Some("c")),
            ("pinned:/bpf/x:y", "the path /bpf/x:y", None),
        ] {
            let spec = Spec::parse(text).unwrap().with_pin_split(exists);
            assert_eq!(spec.selector.to_string(), selector);
            assert_eq!(spec.function, function.map(Pattern::new), "{text}");
        }
    }

    #[test]
    fn mistakes_name_their_remedy() {
        for (list, message) in [
            ("xdp_lb", "write -b name:xdp_lb"),
            ("/sys/fs/bpf/lb", "write -b pinned:/sys/fs/bpf/lb"),
            ("99999999999", "no program id"),
            ("12:parse,lookup", "write 12:parse,12:lookup"),
            ("name:lb:parse, lookup", "write name:lb:parse,name:lb:lookup"),
            ("tag:abc", "16 hex digits"),
            ("name:", "needs a value"),
            ("map:3", "takes ID, name:NAME"),
            (",", "names no program"),
        ] {
            let error = Spec::parse_list(list).unwrap_err().to_string();
            assert!(error.contains(message), "{list}: {error}");
        }
    }
}
