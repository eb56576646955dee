//! Numbers as the text format shows them. A report can have a million, so none is allocated.

use std::fmt::{self, Write};

/// A cell of a table.
#[derive(Clone, Copy)]
pub enum Number {
    Count(u64),
    /// A part, and its whole.
    Share(u64, u64),
    /// There is nothing to count, or it is not known.
    None,
}

impl Number {
    pub fn unless_zero(count: u64) -> Self {
        if count == 0 { Self::None } else { Self::Count(count) }
    }

    /// Appends the number, right-aligned in `width` columns.
    pub(super) fn write(self, out: &mut String, width: usize) {
        let mut digits = itoa::Buffer::new();
        let mut start = |length: usize| pad(out, width.saturating_sub(length));
        match self {
            Self::Count(count) => {
                let digits = digits.format(count);
                start(digits.len() + (digits.len() - 1) / 3);
                for (index, digit) in digits.char_indices() {
                    out.extend(
                        (index > 0 && (digits.len() - index).is_multiple_of(3)).then_some(','),
                    );
                    out.push(digit);
                }
            }
            Self::Share(part @ 1.., whole @ 1..) => {
                let tenths = (1000.0 * part as f64 / whole as f64 + 0.5) as u64;
                // Rounding must not turn a small share into 0%, or a large one into 100%.
                let (sign, tenths) = match tenths {
                    0 => ("<", 1),
                    1000 if part < whole => (">", 999),
                    tenths => ("", tenths),
                };
                let whole_percents = digits.format(tenths / 10);
                start(sign.len() + whole_percents.len() + 3);
                out.extend([sign, whole_percents]);
                out.extend(['.', char::from(b'0' + (tenths % 10) as u8), '%']);
            }
            Self::Share(..) | Self::None => {
                start(1);
                out.push('-');
            }
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text, 0);
        text.chars().try_for_each(|letter| f.write_char(letter))
    }
}

pub(super) fn pad(out: &mut String, mut blanks: usize) {
    const BLANKS: &str = "                                                                ";
    while blanks > BLANKS.len() {
        out.push_str(BLANKS);
        blanks -= BLANKS.len();
    }
    out.push_str(&BLANKS[..blanks]);
}

#[cfg(test)]
mod tests {
    use super::Number::{Count, Share};

    #[test]
    fn rounding_hides_no_remainder() {
        let numbers = [
            Count(999),
            Count(1_234_567),
            Share(0, 9),
            Share(1, 9999),
            Share(1, 8),
            Share(9998, 9999),
            Share(9, 9),
        ];
        assert_eq!(
            numbers.map(|it| it.to_string()).join(" "),
            "999 1,234,567 - <0.1% 12.5% >99.9% 100.0%"
        );
    }
}
