//! Paths as other processes see them.

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    path::{Component, Path, PathBuf},
};

/// The kernel's own limit.
const MAX_SYMLINKS: u32 = 40;

/// Follows links as if `root` were `/`, which the kernel does not do below `/proc/PID/root`.
/// The result is relative to `root`, and need not exist.
pub fn resolve_in_root(root: &Path, path: &Path) -> PathBuf {
    let (mut resolved, mut links_left) = (PathBuf::new(), MAX_SYMLINKS);
    walk(root, path, &mut resolved, &mut links_left);
    resolved
}

/// Resolves `path` below `root`. `None` if links form a loop, which the kernel might follow out.
pub fn confined_to(root: &Path, path: &Path) -> Option<PathBuf> {
    let (mut resolved, mut links_left) = (PathBuf::new(), MAX_SYMLINKS);
    walk(root, path, &mut resolved, &mut links_left);
    (links_left > 0).then(|| root.join(resolved))
}

fn walk(root: &Path, path: &Path, resolved: &mut PathBuf, links_left: &mut u32) {
    for component in path.components() {
        match component {
            Component::RootDir => resolved.clear(),
            Component::ParentDir => _ = resolved.pop(),
            Component::Normal(name) => match fs::read_link(root.join(&resolved).join(name)) {
                Ok(target) if *links_left > 0 => {
                    *links_left -= 1;
                    walk(root, &target, resolved, links_left);
                }
                _ => resolved.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
}

/// A path from `/proc`, as it was before the file was deleted or replaced.
pub fn without_deleted_mark(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
}

/// The `/proc/PID/fd/N` of `file`. Other processes can follow it too, to tell where a uprobe is.
pub fn of_descriptor(file: &File) -> PathBuf {
    // Our own id would be wrong in the `/proc` of another PID namespace.
    let process = fs::read_link("/proc/self").unwrap_or_else(|_| "self".into());
    format!("/proc/{}/fd/{}", process.display(), file.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_stay_inside_the_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir_all(root.join("usr/lib")).unwrap();
        symlink("/usr/lib", root.join("lib")).unwrap();
        symlink("../../../../opt/libx.so.1", root.join("usr/lib/libx.so")).unwrap();
        symlink("/loop", root.join("loop")).unwrap();
        assert_eq!(resolve_in_root(root, Path::new("/lib/libx.so")), Path::new("opt/libx.so.1"));
        assert_eq!(resolve_in_root(root, Path::new("/loop")), Path::new("loop"));
    }
}
