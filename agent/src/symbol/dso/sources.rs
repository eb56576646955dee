//! Quotes the source files that a program names, which can be any files.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::fs::MetadataExt,
    path::Path,
    sync::Arc,
    time::SystemTime,
};

use nix::libc::S_IROTH;

use super::SearchPaths;
use crate::symbol::{SourceLine, open};

/// The most that is read for one function, and the most that is kept of one line.
const MOST_BYTES: u64 = 64 << 20;
const LONGEST_LINE: usize = 1024;

/// Where a program's source files are looked for.
pub struct Sources {
    pub search: SearchPaths,
    /// Whether to quote only what every user may read, because the program can be anybody's.
    pub must_be_public: bool,
}

impl Sources {
    /// Gives each line its text, if its file is here. Returns whether a file was passed over, since
    /// it may have been edited after the program was `built`.
    pub fn quote<'a>(
        &self,
        lines: impl Iterator<Item = &'a mut SourceLine>,
        built: SystemTime,
    ) -> bool {
        let mut wanted = BTreeMap::<Arc<str>, Vec<_>>::new();
        for line in lines.filter(|line| line.text.is_none()) {
            wanted.entry(line.file.clone()).or_default().push(line);
        }
        let (mut left, mut has_newer) = (MOST_BYTES, false);
        for (path, lines) in wanted {
            let Some((file, modified)) = self.open(Path::new(&*path)) else { continue };
            if modified > built {
                has_newer = true;
                continue;
            }
            let mut file = file.take(left);
            fill(lines, BufReader::new(&mut file));
            left = file.limit();
        }
        has_newer
    }

    fn open(&self, path: &Path) -> Option<(File, SystemTime)> {
        let file = self.search.copies(path).find_map(|copy| open::filled(&copy).ok())?;
        let is_allowed = |mode| !self.must_be_public || mode & S_IROTH != 0;
        let modified = file.metadata().ok().filter(|it| is_allowed(it.mode()))?.modified().ok()?;
        Some((file, modified))
    }
}

fn fill(mut lines: Vec<&mut SourceLine>, file: impl BufRead) {
    lines.sort_by_key(|line| line.line);
    let mut texts = (1..).zip(file.split(b'\n').map_while(Result::ok));
    for same in lines.chunk_by_mut(|a, b| a.line == b.line).filter(|same| same[0].line > 0) {
        let Some((_, text)) = texts.find(|&(number, _)| number == same[0].line) else { return };
        let text = text.trim_ascii();
        let text: Arc<str> = String::from_utf8_lossy(&text[..text.len().min(LONGEST_LINE)]).into();
        for line in same {
            line.text = Some(Arc::clone(&text));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt, time::Duration};

    use super::*;

    #[test]
    fn lines_are_quoted_in_any_order_but_not_from_a_private_or_newer_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "one\r\n\n\tthree\n").unwrap();
        let quoted = |mode, must_be_public, built| {
            fs::set_permissions(&file, fs::Permissions::from_mode(mode)).unwrap();
            let path: Arc<str> = file.path().to_str().unwrap().into();
            let mut lines = [3, 0, 1, 3, 4].map(|line| SourceLine {
                file: path.clone(),
                line,
                function: None,
                text: None,
            });
            let sources = Sources { search: SearchPaths::default(), must_be_public };
            let has_newer = sources.quote(lines.iter_mut(), built);
            (lines.map(|line| line.text.unwrap_or_else(|| "?".into())).join(" "), has_newer)
        };
        let later = SystemTime::now() + Duration::from_mins(1);
        assert_eq!(quoted(0o644, true, later), ("three ? one three ?".into(), false));
        assert_eq!(quoted(0o640, false, later), ("three ? one three ?".into(), false));
        assert_eq!(quoted(0o640, true, later), ("? ? ? ? ?".into(), false));
        assert_eq!(quoted(0o644, true, SystemTime::UNIX_EPOCH), ("? ? ? ? ?".into(), true));
    }
}
