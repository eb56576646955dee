//! Return probes defined in tracefs, the only place that sets how many calls they can follow.
//!
//! `kprobe_events` is shared by the whole host, and truncating it removes everyone's probes.

use std::{
    fs::{self, OpenOptions},
    io::{self, Write},
    path::Path,
    process,
    sync::Once,
    time::SystemTime,
};

const MOUNTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const GROUP_PREFIX: &str = "spe_agent_";
/// The most that the kernel allows.
const CALLS_IN_FLIGHT: u32 = 4096;
/// With its suffix, an event's name stays within the kernel's 63 characters.
const NAME_LENGTH: usize = 40;

/// Where tracefs is, if it is mounted and open to this user.
pub fn root() -> Option<&'static Path> {
    MOUNTS.map(Path::new).into_iter().find(|root| root.join("events").exists())
}

/// For a reader that tells by itself why it cannot read.
pub fn likely_root() -> &'static Path {
    root().unwrap_or(Path::new(MOUNTS[0]))
}

/// A line of `kprobe_events`. It can be removed only once its perf event is closed.
pub(super) struct Definition {
    root: &'static Path,
    /// `GROUP/NAME`
    event: String,
}

impl Definition {
    /// Gives nothing without a writable tracefs.
    pub fn kretprobe(function: &str, place: &str) -> io::Result<Option<Self>> {
        let Some(root) = root().filter(|root| open(root).is_ok()) else { return Ok(None) };

        // The time tells namesakes apart, and agents with one id in different PID namespaces.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let event = format!("{GROUP_PREFIX}{}/{}_{now:x}", process::id(), identifier(function));
        append(root, &format!("r{CALLS_IN_FLIGHT}:{event} {place}\n"))?;
        Ok(Some(Self { root, event }))
    }

    pub fn tracepoint_id(&self) -> Option<u64> {
        let path = self.root.join("events").join(&self.event).join("id");
        fs::read_to_string(path).ok()?.trim().parse().ok()
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        remove(self.root, &self.event);
    }
}

fn open(root: &Path) -> io::Result<fs::File> {
    OpenOptions::new().append(true).open(root.join("kprobe_events"))
}

fn append(root: &Path, line: &str) -> io::Result<()> {
    open(root)?.write_all(line.as_bytes())
}

fn remove(root: &Path, event: &str) {
    // The kernel keeps a definition that is in use, and with it the memory for its
    // `CALLS_IN_FLIGHT` instances, until a later run removes it.
    let _ = append(root, &format!("-:{event}\n"));
}

/// Removes what killed agents have left. To be called before this one defines anything.
pub fn remove_orphans() {
    static SWEEP: Once = Once::new();
    SWEEP.call_once(|| root().into_iter().for_each(sweep));
}

fn sweep(root: &Path) {
    let definitions = fs::read_to_string(root.join("kprobe_events")).unwrap_or_default();
    // We have defined nothing yet, so whatever bears our id is from an earlier holder of it.
    let is_gone = |pid| pid == process::id() || !Path::new(&format!("/proc/{pid}")).exists();
    for event in orphans(&definitions, is_gone) {
        remove(root, event);
    }
}

fn orphans(definitions: &str, is_gone: impl Fn(u32) -> bool) -> impl Iterator<Item = &str> {
    definitions.lines().filter_map(move |line| {
        let (_, event) = line.split_ascii_whitespace().next()?.split_once(':')?;
        let (pid, _) = event.strip_prefix(GROUP_PREFIX)?.split_once('/')?;
        is_gone(pid.parse().ok()?).then_some(event)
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
        remove(root.path(), "spe_agent_7/a");
        let written = fs::read_to_string(path).unwrap();
        assert_eq!(written, "p:theirs/open do_sys_open\n-:spe_agent_7/a\n");
    }

    #[test]
    fn event_names_are_short_identifiers() {
        assert_eq!(identifier("foo.isra.0"), "foo_isra_0");
        assert_eq!(identifier(&"a".repeat(200)).len(), NAME_LENGTH);
    }
}
