//! Short names for source lines, which keep files of the same name apart. Pure.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{Frames, SourceLine};

/// Each label that was given out, and the path of the file that keeps it from then on.
#[derive(Default)]
pub struct LineLabels(HashMap<String, Arc<str>>);

impl LineLabels {
    /// A label such as `list.h:7 < walk.c:42`, with the innermost frame first.
    pub fn of(&mut self, frames: &Frames) -> String {
        frames.0.iter().map(|line| self.of_line(line)).collect::<Vec<_>>().join(" < ")
    }

    /// The shortest end of the path that no other file has taken for a line of this number.
    fn of_line(&mut self, SourceLine { file, line, .. }: &SourceLine) -> String {
        let tails = file.rmatch_indices('/').map(|(slash, _)| &file[slash + 1..]);
        let mut labels = tails.chain([&**file]).map(|tail| format!("{tail}:{line}"));
        labels
            .find(|label| self.0.entry_ref(label.as_str()).or_insert_with(|| file.clone()) == file)
            .unwrap_or_else(|| format!("./{file}:{line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namesake_takes_as_many_folders_as_it_needs_and_keeps_them() {
        let mut labels = LineLabels::default();
        for (file, line, expected) in [
            ("/src/a/util.c", 7, "util.c:7"),
            ("/src/b/util.c", 8, "util.c:8"),
            ("/src/b/util.c", 7, "b/util.c:7"),
            ("/lib/b/util.c", 7, "lib/b/util.c:7"),
            ("/b/util.c", 7, "/b/util.c:7"),
            ("util.c", 7, "./util.c:7"),
            ("/src/b/util.c", 7, "b/util.c:7"),
            ("/src/a/util.c", 7, "util.c:7"),
        ] {
            let line = SourceLine { file: file.into(), line, function: None, text: None };
            assert_eq!(labels.of(&Frames(vec![line])), expected);
        }
    }
}
