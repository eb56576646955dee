//! Files from the servers of `DEBUGINFOD_URLS`.
//!
//! elfutils' own client fetches them, so its cache, time limits, proxies and certificates all apply.

use std::{
    env,
    ffi::OsStr,
    fmt::Write,
    io::ErrorKind,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    process::{Command, Stdio},
    sync::Once,
};

const CLIENT: &str = "debuginfod-find";

#[derive(Clone, Copy)]
pub enum Artifact {
    DebugInfo,
    Executable,
}

/// Asks the servers, if there are any. It starts a process and may wait for long, so it must not be
/// called while a command is counted.
pub fn fetch(build_id: &[u8], artifact: Artifact) -> Option<PathBuf> {
    static COMPLAINT: Once = Once::new();
    has_servers()?;
    let artifact = match artifact {
        Artifact::DebugInfo => "debuginfo",
        Artifact::Executable => "executable",
    };
    match Command::new(CLIENT).args([artifact, &hex(build_id)]).stdin(Stdio::null()).output() {
        Ok(found) => {
            found.status.success().then(|| OsStr::from_bytes(found.stdout.trim_ascii_end()).into())
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            COMPLAINT.call_once(|| {
                log::warn!("DEBUGINFOD_URLS is set, but {CLIENT} is missing; install debuginfod");
            });
            None
        }
        Err(_) => None,
    }
}

/// Where a debug file is that has been fetched before.
pub fn cached(build_id: &[u8]) -> Option<PathBuf> {
    has_servers()?;
    let folder = |variable| env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from);
    let usual = || folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let cache =
        folder("DEBUGINFOD_CACHE_PATH").or_else(|| Some(usual()?.join("debuginfod_client")))?;
    Some(cache.join(hex(build_id)).join("debuginfo"))
}

fn has_servers() -> Option<()> {
    env::var_os("DEBUGINFOD_URLS").filter(|urls| !urls.is_empty()).map(drop)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        _ = write!(text, "{byte:02x}");
        text
    })
}
