//! The expression of `--filter`.

use agent_common::threads::{MAX_TESTS, Test};
use anyhow::{Context, Result, bail, ensure};

use super::{
    value::{CallValue, ValueForm, ValueOrigin},
    verdicts,
};
use crate::base::Scanner;

/// Longer symbols come before their beginnings.
const COMPARISONS: [(&str, u32); 6] = [
    ("==", Test::EQUAL),
    ("!=", Test::LESS | Test::GREATER),
    ("<=", Test::LESS | Test::EQUAL),
    (">=", Test::GREATER | Test::EQUAL),
    ("<", Test::LESS),
    (">", Test::GREATER),
];

#[derive(Clone, Debug, PartialEq)]
pub enum Constant {
    Number(i128),
    String(String),
}

/// One comparison, and what follows if it fails and if it holds, as in a [`Test`].
#[derive(Clone, Debug, PartialEq)]
pub struct FilterComparison {
    pub value: CallValue,
    pub mask: Option<i128>,
    pub holds_for: u32,
    pub constant: Constant,
    pub next: [u32; 2],
}

enum Condition {
    One(FilterComparison),
    Not(Box<Self>),
    /// The second is asked only if the first gives this: true for `&&`, and false for `||`.
    Pair(bool, Box<[Self; 2]>),
}

/// The comparisons of a filter, in the order in which they run.
pub fn parse(text: &str) -> Result<Vec<FilterComparison>> {
    let (condition, mut all) =
        (Scanner::whole(text, |it| Condition::joined(it, false))?, Vec::new());
    ensure!(condition.len() <= MAX_TESTS, "it has more than {MAX_TESTS} comparisons; use fewer");
    condition.flatten([Test::REJECT, Test::ACCEPT], &mut all);
    Ok(all)
}

impl Condition {
    fn joined(text: &mut Scanner<'_>, is_and: bool) -> Result<Self> {
        let operand =
            |text: &mut _| if is_and { Self::operand(text) } else { Self::joined(text, true) };
        let mut all = operand(text)?;
        while text.takes(if is_and { "&&" } else { "||" }) {
            all = Self::Pair(is_and, [all, operand(text)?].into());
        }
        Ok(all)
    }

    fn operand(text: &mut Scanner<'_>) -> Result<Self> {
        if text.takes("!") {
            return Ok(Self::Not(text.nested(Self::operand)?.into()));
        }
        if CallValue::cast_at(text.rest).is_some() || !text.takes("(") {
            let value = CallValue::scan(text)?;
            let is_masked = !text.rest.starts_with("&&") && text.takes("&");
            let mask = is_masked.then(|| number(text)).transpose()?;
            return FilterComparison::scan(text, value, mask).map(Self::One);
        }
        let inner = text.nested(|it| Self::joined(it, false))?;
        text.require(")")?;
        match inner {
            // As in `(arg1 & 3) == 2`.
            Self::One(FilterComparison { value, mask: mask @ Some(_), .. })
                if COMPARISONS.iter().any(|(symbol, _)| text.rest.starts_with(symbol)) =>
            {
                FilterComparison::scan(text, value, mask).map(Self::One)
            }
            inner => Ok(inner),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Not(inner) => inner.len(),
            Self::Pair(_, both) => both.iter().map(Self::len).sum(),
        }
    }

    fn flatten(self, next: [u32; 2], into: &mut Vec<FilterComparison>) {
        match self {
            Self::One(comparison) => into.push(FilterComparison { next, ..comparison }),
            Self::Not(inner) => inner.flatten([next[1], next[0]], into),
            Self::Pair(goes_on_if, both) => {
                let ([first, second], mut after_first) = (*both, next);
                after_first[usize::from(goes_on_if)] = (into.len() + first.len()) as u32;
                first.flatten(after_first, into);
                second.flatten(next, into);
            }
        }
    }
}

impl FilterComparison {
    /// Without a comparison, a value holds if it is not zero.
    fn scan(text: &mut Scanner<'_>, mut value: CallValue, mask: Option<i128>) -> Result<Self> {
        let (holds_for, constant) = match COMPARISONS.into_iter().find(|it| text.takes(it.0)) {
            Some((_, holds_for))
                if let Some(quote) =
                    ["\"", "'"].into_iter().find(|it| text.rest.starts_with(it)) =>
            {
                let (string, rest) =
                    text.rest[1..].split_once(quote).context("a closing quote is missing")?;
                text.rest = rest.trim_start();
                (holds_for, Constant::String(string.to_owned()))
            }
            Some(_) if value.words() > 1 => bail!(
                "{value} is a string; put what it is compared with in quotes, inside the shell's"
            ),
            Some((_, holds_for)) => (holds_for, Constant::Number(number(text)?)),
            None if text.rest.starts_with('=') => bail!("write == to compare"),
            None => (Test::LESS | Test::GREATER, Constant::Number(0)),
        };
        match value.origin {
            ValueOrigin::Cgroup => bail!("use -G to choose cgroups"),
            ValueOrigin::Caller => bail!("a caller cannot be tested; use --by caller"),
            _ => {
                ensure!(value.form != ValueForm::Log2, "compare the number itself, without log2()");
            }
        }
        if let Constant::String(string) = &constant {
            if value.is_register() && value.cast.is_none() {
                value.form = ValueForm::String;
            }
            ensure!(
                value.words() > 1 && mask.is_none(),
                "{value} is a number; leave out the quotes"
            );
            ensure!(
                [Test::EQUAL, Test::LESS | Test::GREATER].contains(&holds_for),
                "strings are compared only with == and !="
            );
            // A string that fills its room may have been cut, and a thread's name is cut by the kernel.
            let longest =
                value.words() * size_of::<u64>() - if value.is_register() { 2 } else { 1 };
            ensure!(
                string.len() <= longest,
                "{value} has at most {longest} bytes here; compare it with no more"
            );
        }
        Ok(Self { value, mask, holds_for, constant, next: [0; 2] })
    }
}

fn number(text: &mut Scanner<'_>) -> Result<i128> {
    let sign = if text.takes("-") { -1 } else { 1 };
    let word = text.word();
    let digits = word.to_lowercase().replace('_', "");
    let in_c = match (digits.strip_prefix("0x"), digits.strip_prefix('0')) {
        (Some(hex), _) => u64::from_str_radix(hex, 16),
        (_, Some(octal)) if !octal.is_empty() => u64::from_str_radix(octal, 8),
        _ => digits.parse(),
    };
    let found = in_c.ok().map(i128::from).or_else(|| verdicts::number_of(word));
    let found = found.ok_or_else(|| text.expected("a whole number or a verdict"))?;
    text.takes(word);
    Ok(sign * found)
}
