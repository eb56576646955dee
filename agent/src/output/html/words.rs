//! Numbers and outside text, as a page shows them.

use thousands::Separable;

use crate::output::inert;
pub use crate::output::text_style::{number, percent};

/// The longest name or note that is shown. C++ has names of many kilobytes.
const MOST_LETTERS: usize = 500;

/// Truncates `text`, and escapes control and bidi characters. Markup is left for maud to escape.
pub fn plain(text: &str) -> String {
    match text.char_indices().nth(MOST_LETTERS) {
        Some((end, _)) => format!("{}…", inert::line(&text[..end])),
        None => inert::line(text).into_owned(),
    }
}

pub fn whole(value: f64) -> String {
    format!("{value:.0}").separate_with_commas()
}

/// A short number for an axis, such as `16.4k`.
pub fn short(value: f64) -> String {
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    match prefixes.into_iter().find(|&(size, _)| value >= f64::max(size, 1e4)) {
        Some((size, prefix)) => format!("{}{prefix}", (value / size * 10.0).round() / 10.0),
        None => number(value),
    }
}

pub fn seconds(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms")];
    let (size, unit) = units.into_iter().find(|&(size, _)| seconds >= size).unwrap_or((1e-6, "µs"));
    if seconds == 0.0 {
        return "0".to_owned();
    }
    format!("{} {unit}", ((seconds / size * 1e3).round() / 1e3).separate_with_commas())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_cut_between_letters_and_cannot_turn_the_line() {
        assert_eq!(plain(&"é".repeat(9000)), "é".repeat(500) + "…");
        assert_eq!(plain("a\u{202e}b"), r"a\u{202e}b");
    }

    #[test]
    fn figures_are_short_and_hide_no_remainder() {
        assert_eq!([0.0, 1e-5, 0.9999, 1.0].map(percent), ["0.0%", "<0.1%", ">99.9%", "100.0%"]);
        assert_eq!([1024.0, 16384.0, 2.5e6].map(short), ["1,024", "16.4k", "2.5M"]);
        assert_eq!([0.0, 0.25, 3600.0, 2e-5].map(seconds), ["0", "250 ms", "3,600 s", "20 µs"]);
    }
}
