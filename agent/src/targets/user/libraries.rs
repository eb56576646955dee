//! Where shared libraries are kept, and what they are called.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use wildmatch::WildMatch;

use crate::symbol::resolve_in_root;

/// Stops a file that includes itself.
const MAX_INCLUDE_DEPTH: u32 = 4;

/// Whether `file_name` is `name` with a version or `.so` added, as `libc.so.6` is for `libc`.
pub fn is_version_of(name: &str, file_name: &str) -> bool {
    let is_number = |part: &str| part.starts_with(|first: char| first.is_ascii_digit());
    name == "libc" && is_musl(file_name)
        || file_name
            .strip_prefix(name)
            .and_then(|rest| rest.strip_prefix(['.', '-']))
            .is_some_and(|rest| rest.split(['.', '-']).all(|part| part == "so" || is_number(part)))
}

/// musl's dynamic linker is its C library too.
pub fn is_musl(file_name: &str) -> bool {
    file_name.starts_with("ld-musl-") && file_name.ends_with(".so.1")
        || file_name.starts_with("libc.musl-")
}

/// The library directories in the dynamic linker's search order, as paths inside `root`.
pub fn directories(root: &Path) -> Vec<PathBuf> {
    let mut directories = directories_in("LD_LIBRARY_PATH");
    read_configuration(root, Path::new("/etc/ld.so.conf"), MAX_INCLUDE_DEPTH, &mut directories);
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    for name in [&multiarch, "lib64", "lib"] {
        directories.extend(["/", "/usr", "/usr/local"].map(|prefix| Path::new(prefix).join(name)));
    }
    directories
}

pub fn directories_in(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter_map(|path| std::path::absolute(path).ok()).collect()
}

/// The file that a command of this name runs.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    if name.components().count() > 1 {
        return Some(name.to_owned());
    }
    directories_in("PATH").iter().map(|directory| directory.join(name)).find(|path| path.is_file())
}

/// The entries of a directory inside `root` whose names pass, sorted.
pub fn entries(root: &Path, directory: &Path, passes: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let mut paths: Vec<_> = (fs::read_dir(root.join(resolve_in_root(root, directory))).into_iter())
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .filter_map(|name| passes(&name).then(|| directory.join(name)))
        .collect();
    paths.sort();
    paths
}

fn read_configuration(root: &Path, path: &Path, depth: u32, directories: &mut Vec<PathBuf>) {
    let file = root.join(resolve_in_root(root, path));
    let Some(Ok(text)) = (depth > 0 && file.is_file()).then(|| fs::read_to_string(file)) else {
        return;
    };
    for line in text.lines().filter_map(|line| line.split('#').next()).map(str::trim) {
        if line.starts_with('/') {
            directories.push(line.into());
        } else if let Some(glob) = line.strip_prefix("include") {
            let glob = path.with_file_name(glob.trim());
            let names = WildMatch::new(&glob.file_name().unwrap_or_default().to_string_lossy());
            for included in
                entries(root, glob.parent().unwrap_or(&glob), |name| names.matches(name))
            {
                read_configuration(root, &included, depth - 1, directories);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_its_versions_only() {
        for file_name in ["libc.so.6", "libc-2.31.so", "libc.so", "ld-musl-aarch64.so.1"] {
            assert!(is_version_of("libc", file_name), "{file_name}");
        }
        for file_name in ["libcrypto.so.3", "libc.a", "libc-client.so", "libc.so.6.debug"] {
            assert!(!is_version_of("libc", file_name), "{file_name}");
        }
    }

    #[test]
    fn configuration_is_read_inside_the_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir_all(root.join("etc/conf.d")).unwrap();
        fs::write(root.join("etc/ld.so.conf"), "include conf.d/*.conf\n/last # why\n").unwrap();
        fs::write(root.join("etc/conf.d/a.conf"), "# /no\n/first\n").unwrap();
        fs::write(root.join("etc/conf.d/a.old"), "/no\n").unwrap();
        let mut found = Vec::new();
        read_configuration(root, Path::new("/etc/ld.so.conf"), MAX_INCLUDE_DEPTH, &mut found);
        assert_eq!(found, ["/first", "/last"].map(PathBuf::from));
    }
}
