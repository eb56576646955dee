//! A metric's formula, in the syntax that perf's, Arm's and Intel's files share.

use anyhow::Result;

use crate::base::Scanner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Less,
    Greater,
    Min,
    Max,
}

/// `Leaf` is first a name, and then whatever that turns out to stand for.
#[derive(Clone, Debug, PartialEq)]
pub enum Formula<Leaf> {
    Number(f64),
    Leaf(Leaf),
    Binary(Operator, Box<[Self; 2]>),
    /// `a if condition else b`, in that order.
    Choice(Box<[Self; 3]>),
}

/// The operators, from those that bind least.
const LEVELS: [[(&str, Operator); 2]; 3] = [
    [("<", Operator::Less), (">", Operator::Greater)],
    [("+", Operator::Add), ("-", Operator::Subtract)],
    [("*", Operator::Multiply), ("/", Operator::Divide)],
];
const FUNCTIONS: [(&str, Operator); 3] =
    [("min", Operator::Min), ("max", Operator::Max), ("d_ratio", Operator::Divide)];
/// A longer chain of operators would be too deep a tree.
const LONGEST_CHAIN: usize = 256;

impl Formula<String> {
    /// A hyphen is part of a name that `is_known` with it, and otherwise a minus.
    pub fn parse(text: &str, is_known: &dyn Fn(&str) -> bool) -> Result<Self> {
        Scanner::whole(text, |text| Self::choice(text, is_known))
    }

    fn choice(text: &mut Scanner<'_>, is_known: &dyn Fn(&str) -> bool) -> Result<Self> {
        let first = Self::level(text, 0, is_known)?;
        if !text.takes_word("if") {
            return Ok(first);
        }
        let condition = Self::level(text, 0, is_known)?;
        anyhow::ensure!(text.takes_word("else"), text.expected("else"));
        Ok(Self::Choice([first, condition, text.nested(|it| Self::choice(it, is_known))?].into()))
    }

    fn level(
        text: &mut Scanner<'_>,
        level: usize,
        is_known: &dyn Fn(&str) -> bool,
    ) -> Result<Self> {
        let Some(operators) = LEVELS.get(level) else { return Self::operand(text, is_known) };
        let mut all = Self::level(text, level + 1, is_known)?;
        for _ in 0..LONGEST_CHAIN {
            let Some(&(_, operator)) = operators.iter().find(|it| text.takes(it.0)) else {
                return Ok(all);
            };
            all = Self::of(operator, all, Self::level(text, level + 1, is_known)?);
        }
        anyhow::bail!("it has more than {LONGEST_CHAIN} operators in a row; shorten it")
    }

    fn operand(text: &mut Scanner<'_>, is_known: &dyn Fn(&str) -> bool) -> Result<Self> {
        let inner = |text: &mut Scanner<'_>, end| {
            text.nested(|it| Self::choice(it, is_known))
                .and_then(|it| text.require(end).map(|()| it))
        };
        if text.takes("-") {
            let negated = text.nested(|it| Self::operand(it, is_known))?;
            return Ok(Self::of(Operator::Subtract, Self::Number(0.0), negated));
        } else if text.takes("(") {
            return inner(text, ")");
        } else if let Some((_, operator)) = FUNCTIONS.into_iter().find(|it| text.takes_word(it.0)) {
            text.require("(")?;
            return Ok(Self::of(operator, inner(text, ",")?, inner(text, ")")?));
        }
        // The longest first, as in `cache-misses-1` or `1e-9-1`.
        let whole = &text.rest[..end_of_name(text.rest)];
        let cuts = whole.rmatch_indices('-').map(|(at, _)| &whole[..at]);
        let number = |it: &str| it.parse().ok().filter(|it: &f64| it.is_finite());
        let typed = [whole]
            .into_iter()
            .chain(cuts)
            .find(|it| number(it).is_some() || is_known(&unescaped(it)));
        let typed = typed.unwrap_or(whole);
        anyhow::ensure!(
            !typed.is_empty() && text.takes(typed),
            text.expected("an event or a number")
        );
        Ok(number(typed).map_or_else(|| Self::Leaf(unescaped(typed)), Self::Number))
    }
}

/// perf writes `cpu@event=0x3c@` for `cpu/event=0x3c/`, and a backslash before any other sign.
fn end_of_name(text: &str) -> usize {
    let (mut is_escaped, mut in_terms) = (false, false);
    let ends = |letter: char| {
        let is_part =
            is_escaped || in_terms || letter.is_alphanumeric() || "_.:-#@\\".contains(letter);
        in_terms ^= letter == '@';
        is_escaped = letter == '\\' && !is_escaped;
        !is_part
    };
    text.find(ends).unwrap_or(text.len())
}

fn unescaped(name: &str) -> String {
    name.replace('\\', "").replace('@', "/")
}

impl<Leaf> Formula<Leaf> {
    pub fn of(operator: Operator, left: Self, right: Self) -> Self {
        Self::Binary(operator, [left, right].into())
    }

    /// Replaces each leaf with a formula. Of a choice that is then constant, only one side is asked.
    pub fn bind<New>(
        &self,
        leaf: &mut dyn FnMut(&Leaf) -> Result<Formula<New>>,
    ) -> Result<Formula<New>> {
        Ok(match self {
            &Self::Number(number) => Formula::Number(number),
            Self::Leaf(name) => leaf(name)?,
            Self::Binary(operator, both) => {
                Formula::of(*operator, both[0].bind(leaf)?, both[1].bind(leaf)?)
            }
            Self::Choice(all) => {
                let condition = all[1].bind(leaf)?;
                match condition.value(&|_| None) {
                    Some(constant) => all[if constant == 0.0 { 2 } else { 0 }].bind(leaf)?,
                    None => {
                        Formula::Choice([all[0].bind(leaf)?, condition, all[2].bind(leaf)?].into())
                    }
                }
            }
        })
    }

    pub fn leaves(&self) -> Vec<&Leaf> {
        match self {
            Self::Number(_) => Vec::new(),
            Self::Leaf(leaf) => vec![leaf],
            Self::Binary(_, both) => both.iter().flat_map(Self::leaves).collect(),
            Self::Choice(all) => all.iter().flat_map(Self::leaves).collect(),
        }
    }

    /// `None` if it needs a leaf that has no value, or divides by zero.
    pub fn value(&self, leaf: &dyn Fn(&Leaf) -> Option<f64>) -> Option<f64> {
        let value = match self {
            &Self::Number(number) => number,
            Self::Leaf(name) => leaf(name)?,
            Self::Choice(all) => all[if all[1].value(leaf)? == 0.0 { 2 } else { 0 }].value(leaf)?,
            Self::Binary(operator, both) => {
                let (left, right) = (both[0].value(leaf)?, both[1].value(leaf)?);
                match operator {
                    Operator::Add => left + right,
                    Operator::Subtract => left - right,
                    Operator::Multiply => left * right,
                    Operator::Divide => left / right,
                    Operator::Less => u8::from(left < right).into(),
                    Operator::Greater => u8::from(left > right).into(),
                    Operator::Min => left.min(right),
                    Operator::Max => left.max(right),
                }
            }
        };
        Some(value).filter(|it| it.is_finite())
    }
}
