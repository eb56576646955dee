//! Escapes untrusted names, so that they stay plain text in a terminal and in a spreadsheet.

use std::borrow::Cow;

/// Spreadsheets for East Asian locales take the full-width forms too.
const FORMULA_SIGNS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Escapes whatever would command a terminal, break the line or reorder it.
pub fn line(text: &str) -> Cow<'_, str> {
    // Without an early exit this is vectorised, and nearly every name passes.
    let is_plain = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(is_active) {
        return text.into();
    }
    let mut escaped = String::new();
    for letter in text.chars() {
        if is_active(letter) {
            escaped.extend(letter.escape_default());
        } else {
            escaped.push(letter);
        }
    }
    escaped.into()
}

/// Escapes what a terminal would take for a command, and keeps line breaks and tabs.
pub fn printable(text: &str) -> String {
    let parts = text.split_inclusive(['\n', '\t']).flat_map(|part| {
        let (words, layout) = part.split_at(part.trim_end_matches(['\n', '\t']).len());
        [line(words), layout.into()]
    });
    parts.collect()
}

/// Like [`line`], and puts an apostrophe before what would be a formula. Quoting is the CSV
/// writer's job.
pub fn cell(text: &str) -> Cow<'_, str> {
    let text = line(text);
    // Where the comma marks decimals, a spreadsheet starts a new cell after each semicolon.
    if !text.split(';').any(is_formula) {
        return text;
    }
    let guard = |part| [if is_formula(part) { "'" } else { "" }, part];
    text.split_inclusive(';').flat_map(guard).collect()
}

/// Escapes the control and bidi characters that JSON allows. A parser reads the same values.
pub fn json(text: &str) -> Cow<'_, str> {
    if text.is_ascii() && !text.contains('\x7f') {
        return text.into();
    }
    // Tabs and line breaks are layout: within a string, JSON has escaped them already.
    let is_exposed = |letter| letter > '~' && is_active(letter);
    let parts = text.split_inclusive(is_exposed).map(|part| match part.chars().next_back() {
        Some(last) if is_exposed(last) => {
            Cow::from(format!("{}\\u{:04x}", part.trim_end_matches(last), u32::from(last)))
        }
        _ => part.into(),
    });
    parts.collect::<String>().into()
}

fn is_active(letter: char) -> bool {
    let sets_direction = matches!(letter, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    letter.is_control() || sets_direction || matches!(letter, '\u{2028}' | '\u{2029}')
}

fn is_formula(text: &str) -> bool {
    text.trim_start_matches([' ', '"']).starts_with(FORMULA_SIGNS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_names_are_not_copied() {
        for name in ["", "main", "operator+=", "<[u8; 4] as Größe>::f", "puts@plt", "a\\b"] {
            assert!(matches!(cell(name), Cow::Borrowed(same) if same == name), "{name}");
        }
    }

    #[test]
    fn a_line_has_no_commands() {
        assert_eq!(line("\x1b[2J\u{9b}\x7f"), r"\u{1b}[2J\u{9b}\u{7f}");
        assert_eq!(line("a\r\n\tb\u{2028}"), r"a\r\n\tb\u{2028}");
        assert_eq!(line("é\u{202e}cod.exe\u{2066}"), r"é\u{202e}cod.exe\u{2066}");
        assert_eq!(line("-bash"), "-bash");
    }

    #[test]
    fn json_keeps_its_values() {
        let escaped = json("[\n\t\"é\u{9b}\u{9b}\u{202e}\x7f\"]");
        assert_eq!(escaped, "[\n\t\"é\\u009b\\u009b\\u202e\\u007f\"]");
    }

    #[test]
    fn a_cell_has_no_formula() {
        for name in ["=1+1", "+1", "-bash", "@SUM(A1)", "  =1", "＝1"] {
            assert_eq!(cell(name), format!("'{name}"));
        }
        assert_eq!(cell("\t=1"), r"\t=1");
        assert_eq!(cell("\r=1"), r"\r=1");
        assert_eq!(cell("a;=1;b"), "a;'=1;b");
    }
}
