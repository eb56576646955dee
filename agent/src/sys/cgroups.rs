//! The paths of cgroups, by the ids that BPF has for them.

use std::{fs, os::unix::fs::DirEntryExt as _, os::unix::fs::MetadataExt as _, path::Path};

use hashbrown::HashMap;

/// Where the hierarchy of version 2 is on a unified host, and on a hybrid one.
pub const ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// Each cgroup's path below the root. Its id is its directory's inode number.
pub fn paths() -> HashMap<u64, String> {
    let root = ROOTS.into_iter().find(|root| Path::new(root).join("cgroup.controllers").exists());
    let Some((root, Ok(metadata))) = root.map(|root| (root, fs::metadata(root))) else {
        return HashMap::new();
    };
    let (mut found, mut pending) =
        (HashMap::from([(metadata.ino(), "/".to_owned())]), vec![String::new()]);
    while let Some(parent) = pending.pop() {
        let entries = fs::read_dir(format!("{root}{parent}")).into_iter().flatten().flatten();
        for entry in entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
            let path = format!("{parent}/{}", entry.file_name().display());
            found.insert(entry.ino(), path.clone());
            pending.push(path);
        }
    }
    found
}
