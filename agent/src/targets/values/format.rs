//! From the words that the probes have read to text.

use super::verdicts::Verdicts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueFormat {
    Number {
        is_signed: bool,
    },
    /// The numbers from this power of two up to the next.
    Log2 {
        is_signed: bool,
    },
    Verdict(Verdicts),
    Comm,
    String,
}

impl ValueFormat {
    pub fn text(self, words: &[u64]) -> String {
        let number = |is_signed| {
            if is_signed { words[0].cast_signed().into() } else { i128::from(words[0]) }
        };
        match self {
            Self::Number { is_signed } => number(is_signed).to_string(),
            Self::Verdict(verdicts) => {
                verdicts.name(number(true)).map_or_else(|| number(true).to_string(), str::to_owned)
            }
            Self::Log2 { is_signed } => match number(is_signed) {
                low @ 2.. => format!("{low}..{}", 2 * low - 1),
                high @ ..=-2 => format!("{}..{high}", 2 * high + 1),
                alone => alone.to_string(),
            },
            Self::Comm | Self::String => {
                let all: &[u8] = bytemuck::cast_slice(words);
                let bytes = all.split(|&byte| byte == 0).next().unwrap_or_default();
                let may_be_cut = self == Self::String && bytes.len() + 1 >= all.len();
                format!("{}{}", String::from_utf8_lossy(bytes), if may_be_cut { "..." } else { "" })
            }
        }
    }
}
