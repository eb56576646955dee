//! Probes defined in tracefs. Only there can a kretprobe's `maxactive` be raised, and only there
//! can one event hold many uprobes and be inherited.
//!
//! The lists of definitions are shared by the whole host: truncating one removes everyone's probes.

#![expect(unsafe_code, reason = "nix cannot mount without a mount point")]

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, OpenOptions},
    io::{self, Write},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    path::{Path, PathBuf},
    process,
    sync::{LazyLock, Mutex, Once},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, anyhow};
use nix::{errno::Errno, libc};
use wildmatch::WildMatch;

use crate::base::Process;

const KPROBES: &str = "kprobe_events";
const UPROBES: &str = "uprobe_events";
const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const GROUP_PREFIX: &str = "spe_agent_";
/// A kretprobe's `maxactive`: the most that the kernel allows.
const CALLS_IN_FLIGHT: u32 = 4096;
/// With its suffix, an event's name stays within the kernel's 63 characters.
const NAME_LENGTH: usize = 40;
/// How long a count of skipped probes is reused, since hundreds of targets ask for it in a row.
pub const SKIPS_FRESH_FOR: Duration = Duration::from_millis(2);

/// Where tracefs is, if it is mounted and open to this user.
pub fn root() -> Option<&'static Path> {
    MOUNTS.map(Path::new).into_iter().find(|root| root.join("events").exists())
}

/// A tracefs if there can be one, or else the usual mount point, for callers that report their own
/// read errors.
pub fn likely_root() -> &'static Path {
    root().or_else(|| root_for(UPROBES)).unwrap_or(Path::new(MOUNTS[0]))
}

/// The subsystem and the name of each tracepoint that matches two globs, in order.
pub fn tracepoints(root: &Path, subsystem: &str, event: &str) -> Result<Vec<(String, String)>> {
    let matching = |folder: &Path, glob: &str| {
        let (glob, entries) = (WildMatch::new(glob), fs::read_dir(folder)?.flatten());
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
        io::Result::Ok(names.filter(|name| glob.matches(name)).collect::<BTreeSet<_>>())
    };
    let (events, mut found) = (root.join("events"), Vec::new());
    let subsystems = matching(&events, subsystem).map_err(|error| {
        anyhow!("cannot read {}: {error}; run as root, and mount tracefs", events.display())
    })?;
    for subsystem in subsystems.into_iter().filter(|name| !name.starts_with(GROUP_PREFIX)) {
        let names = matching(&events.join(&subsystem), event).unwrap_or_default();
        found.extend(names.into_iter().map(|name| (subsystem.clone(), name)));
    }
    Ok(found)
}

/// A tracefs with a writable `list`: [`root`], or else a detached mount that only this
/// process can see. A container seldom has tracefs mounted.
fn root_for(list: &str) -> Option<&'static Path> {
    static MOUNT: LazyLock<Option<(PathBuf, OwnedFd)>> = LazyLock::new(|| {
        let mount = mount_apart().ok()?;
        Some((format!("/proc/self/fd/{}", mount.as_raw_fd()).into(), mount))
    });
    let is_writable = |root: &&Path| open(root, list).is_ok();
    root().filter(is_writable).or_else(|| Some(&*MOUNT.as_ref()?.0).filter(is_writable))
}

fn mount_apart() -> Result<OwnedFd, Errno> {
    const CLOSE_ON_EXEC: usize = 1;
    const CREATE: usize = 6;
    // SAFETY: each caller passes the result of a call that makes a descriptor.
    let owned = |fd| Errno::result(fd).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) });
    // SAFETY: the name is a string, and nothing else is a pointer.
    unsafe {
        let context = owned(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOSE_ON_EXEC))?;
        let (fd, none) = (context.as_raw_fd() as usize, 0usize);
        Errno::result(libc::syscall(libc::SYS_fsconfig, fd, CREATE, none, none, none))?;
        owned(libc::syscall(libc::SYS_fsmount, fd, CLOSE_ON_EXEC, none))
    }
}

/// The agent that has defined the event `GROUP/NAME`, if one has.
pub fn definer(event: &str) -> Option<Process> {
    event.strip_prefix(GROUP_PREFIX)?.split_once('/')?.0.parse().ok().map(Process)
}

pub fn takes_uprobes() -> bool {
    root_for(UPROBES).is_some()
}

/// An event in `kprobe_events` or `uprobe_events`. Its perf events must be closed to remove it.
pub struct Definition {
    root: &'static Path,
    list: &'static str,
    /// `GROUP/NAME`
    event: String,
}

impl Definition {
    /// Defines a kprobe or a kretprobe. Returns `None` without a writable tracefs.
    pub fn kprobe(function: &str, place: &str, is_return: bool) -> io::Result<Option<Self>> {
        let Some(root) = root_for(KPROBES) else { return Ok(None) };
        let definition = Self::empty(root, KPROBES, function);
        let kind = if is_return { format!("r{CALLS_IN_FLIGHT}") } else { "p".to_owned() };
        definition.add(&kind, place)?;
        Ok(Some(definition))
    }

    /// An event that has no uprobes yet.
    pub fn for_uprobes() -> io::Result<Self> {
        let root = root_for(UPROBES).ok_or(io::ErrorKind::PermissionDenied)?;
        Ok(Self::empty(root, UPROBES, "uprobes"))
    }

    fn empty(root: &'static Path, list: &'static str, name: &str) -> Self {
        // The time tells apart equal names, and agents with equal PIDs in different namespaces.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let event = format!("{GROUP_PREFIX}{}/{}_{now:x}", process::id(), identifier(name));
        Self { root, list, event }
    }

    pub fn add(&self, kind: &str, place: &str) -> io::Result<()> {
        append(self.root, self.list, &format!("{kind}:{} {place}\n", self.event))
    }

    pub fn tracepoint_id(&self) -> Option<u64> {
        let path = self.root.join("events").join(&self.event).join("id");
        fs::read_to_string(path).ok()?.trim().parse().ok()
    }

    /// This kprobe's line of `kprobe_profile`, as it was at most `age` ago.
    pub fn profile(&self, age: Duration) -> KprobeProfile {
        static LAST: Mutex<Option<(Instant, BTreeMap<String, KprobeProfile>)>> = Mutex::new(None);
        let mut last = LAST.lock().expect("nothing panics under this lock");
        last.take_if(|(time, _)| time.elapsed() >= age);
        let (_, lines) = last.get_or_insert_with(|| {
            let text = fs::read_to_string(self.root.join("kprobe_profile")).unwrap_or_default();
            (Instant::now(), profiles_by_name(&text))
        });
        let line = self.event.split_once('/').and_then(|(_, name)| lines.get(name));
        line.copied().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KprobeProfile {
    pub hits: u64,
    /// Further hits for which no handler ran. x86 misses one in an interrupt that lands in a kprobe.
    pub missed: u64,
}

/// Each line of `kprobe_profile` has an event's name, its hits and its misses.
fn profiles_by_name(text: &str) -> BTreeMap<String, KprobeProfile> {
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let name = words.next()?.to_owned();
        let mut number = || words.next()?.parse().ok();
        Some((name, KprobeProfile { hits: number()?, missed: number()? }))
    };
    text.lines().filter_map(parse).collect()
}

impl Drop for Definition {
    fn drop(&mut self) {
        remove(self.root, self.list, &self.event);
    }
}

fn open(root: &Path, list: &str) -> io::Result<fs::File> {
    OpenOptions::new().append(true).open(root.join(list))
}

fn append(root: &Path, list: &str, line: &str) -> io::Result<()> {
    open(root, list)?.write_all(line.as_bytes())
}

fn remove(root: &Path, list: &str, event: &str) {
    // The kernel keeps a definition that is in use, until a later run removes it.
    let _ = append(root, list, &format!("-:{event}\n"));
}

/// Removes the definitions that killed agents have left. Call it before defining any.
pub fn remove_orphans() {
    static SWEEP: Once = Once::new();
    SWEEP.call_once(|| {
        for list in [KPROBES, UPROBES] {
            if let Some(root) = root_for(list) {
                sweep(root, list);
            }
        }
    });
}

fn sweep(root: &Path, list: &str) {
    let definitions = fs::read_to_string(root.join(list)).unwrap_or_default();
    // We have defined nothing yet, so an event with our PID is from an earlier process.
    let is_gone = |pid| pid == process::id() || !Path::new(&format!("/proc/{pid}")).exists();
    let mut events: Vec<_> = orphans(&definitions, is_gone).collect();
    events.dedup();
    for event in events {
        remove(root, list, event);
    }
}

fn orphans(definitions: &str, is_gone: impl Fn(u32) -> bool) -> impl Iterator<Item = &str> {
    definitions.lines().filter_map(move |line| {
        let (_, event) = line.split_ascii_whitespace().next()?.split_once(':')?;
        is_gone(definer(event)?.0).then_some(event)
    })
}

fn identifier(function: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    function.chars().map(plain).take(NAME_LENGTH).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dead_agents_definitions_are_orphans() {
        let definitions = "r4096:spe_agent_7/vfs_read_1f vfs_read\n\
                           r4096:spe_agent_8/vfs_read_2f vfs_read\n\
                           p:kprobes/spe_agent_7 vfs_read\n\
                           r10:spe_agent_mine/read vfs_read\n";
        let found: Vec<_> = orphans(definitions, |pid| pid == 7).collect();
        assert_eq!(found, ["spe_agent_7/vfs_read_1f"]);
    }

    #[test]
    fn removal_leaves_other_lines_alone() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("kprobe_events");
        fs::write(&path, "p:theirs/open do_sys_open\n").unwrap();
        remove(root.path(), KPROBES, "spe_agent_7/a");
        let written = fs::read_to_string(path).unwrap();
        assert_eq!(written, "p:theirs/open do_sys_open\n-:spe_agent_7/a\n");
    }

    #[test]
    fn misses_are_the_last_column_of_the_profile() {
        let lines = profiles_by_name("  vfs_read_1f                 5021              37\n");
        assert_eq!(lines["vfs_read_1f"], KprobeProfile { hits: 5021, missed: 37 });
    }

    #[test]
    fn event_names_are_short_identifiers() {
        assert_eq!(identifier("foo.isra.0"), "foo_isra_0");
        assert_eq!(identifier(&"a".repeat(200)).len(), NAME_LENGTH);
    }
}
