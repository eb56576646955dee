//! The values of `--from` and `--to`, which are spelt as bpftrace's probes are.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use crate::targets::{KernelSpec, user::UserPointSpec};

const FORMS: &str = "write u:PATH:FUNCTION, ur:PATH:FUNCTION, u:PATH:FILE:LINE, \
    usdt:PATH:PROVIDER:NAME, k:FUNCTION, kr:FUNCTION or t:SUBSYSTEM:EVENT";

#[derive(Clone, Debug, PartialEq)]
pub struct SpanSpec {
    pub name: String,
    /// Where it begins, and where it ends.
    pub sides: [PointSpec; 2],
}

#[derive(Clone, Debug, PartialEq)]
pub enum PointSpec {
    User(UserPointSpec),
    Kernel { function: KernelSpec, is_return: bool },
    Tracepoint { subsystem: String, event: String },
}

impl SpanSpec {
    /// Pairs each `--from` with the `--to` in the same position.
    pub fn parse_all(from: &[String], to: &[String]) -> Result<Vec<Self>> {
        ensure!(
            from.len() == to.len(),
            "there are {} of --from and {} of --to; give each span one of both",
            from.len(),
            to.len()
        );
        from.iter().zip(to).map(|(from, to)| Self::parse(from, to)).collect()
    }

    fn parse(from: &str, to: &str) -> Result<Self> {
        // A name comes before the first colon, and C++'s `operator=` after it.
        let named = from.split_once('=').filter(|(name, _)| !name.contains(':'));
        let (name, from) = named.map_or(("", from), |(name, from)| (name.trim(), from));
        let point = |flag, text: &str| {
            PointSpec::parse(text.trim()).with_context(|| format!("bad {flag} {:?}", text.trim()))
        };
        let sides = [point("--from", from)?, point("--to", to)?];
        let [from, to] = sides.each_ref().map(PointSpec::brief);
        Ok(Self {
            name: if name.is_empty() { format!("{from}..{to}") } else { name.into() },
            sides,
        })
    }
}

impl PointSpec {
    fn parse(text: &str) -> Result<Self> {
        let (kind, rest) = text.split_once(':').context(FORMS)?;
        let kernel = |is_return| match &KernelSpec::parse_list(rest)?[..] {
            [function] => Ok(Self::Kernel { function: function.clone(), is_return }),
            _ => bail!("a point is one function; use a glob for several"),
        };
        match kind.trim() {
            "u" | "uprobe" => UserPointSpec::entry(rest).map(Self::User),
            "ur" | "uretprobe" => UserPointSpec::on_return(rest).map(Self::User),
            "U" | "usdt" => UserPointSpec::usdt(rest).map(Self::User),
            "k" | "kprobe" | "f" | "fentry" => kernel(false),
            "kr" | "kretprobe" | "fr" | "fexit" => kernel(true),
            "t" | "tracepoint" => {
                let (subsystem, event) = rest.split_once([':', '/']).context(
                    "write t:SUBSYSTEM:EVENT, as `spe-agent list tracepoints` shows them",
                )?;
                Ok(Self::Tracepoint {
                    subsystem: subsystem.trim().into(),
                    event: event.trim().into(),
                })
            }
            _ => bail!(FORMS),
        }
    }

    pub fn user(&self) -> Option<&UserPointSpec> {
        if let Self::User(point) = self { Some(point) } else { None }
    }

    fn brief(&self) -> String {
        match self {
            Self::User(point) => point.brief(),
            Self::Kernel { function, is_return: false } => function.without_address(),
            Self::Kernel { function, .. } => format!("{}%return", function.without_address()),
            Self::Tracepoint { event, .. } => event.clone(),
        }
    }
}

/// Has no kernel address in it.
impl fmt::Display for PointSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(point) => point.fmt(f),
            Self::Kernel { function, is_return } => {
                write!(f, "{}:{}", if *is_return { "kr" } else { "k" }, function.without_address())
            }
            Self::Tracepoint { subsystem, event } => write!(f, "t:{subsystem}:{event}"),
        }
    }
}

impl fmt::Display for SpanSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--from {} --to {}", self.sides[0], self.sides[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_are_read_in_their_long_and_short_forms() {
        for (from, to, name, shown) in [
            ("uprobe:app:f", "uretprobe:app:g", "f..g%return", "u:app:f --to ur:app:g"),
            (
                " gc = U:py:gc-start\r",
                "usdt:py:python:gc__done",
                "gc",
                "usdt:py:gc-start --to usdt:py:python:gc__done",
            ),
            (
                "u:app:V::operator=",
                "u:app:a.c:7",
                "V::operator=..a.c:7",
                "u:app:V::operator= --to u:app:a.c:7",
            ),
            (
                "kprobe:vfs_read",
                "tracepoint:skb/kfree_skb",
                "vfs_read..kfree_skb",
                "k:vfs_read --to t:skb:kfree_skb",
            ),
        ] {
            let spec = SpanSpec::parse(from, to).unwrap();
            assert_eq!((&*spec.name, spec.to_string()), (name, format!("--from {shown}")));
        }
    }

    #[test]
    fn mistakes_name_their_remedy() {
        for (from, message) in [
            ("malloc", "write u:PATH:FUNCTION"),
            ("libc:malloc", "write u:PATH:FUNCTION"),
            ("u:libc", "a file and a name"),
            ("t:sched_switch", "t:SUBSYSTEM:EVENT"),
            ("k:a,b", "use a glob"),
        ] {
            let error = format!("{:#}", SpanSpec::parse(from, "k:f").unwrap_err());
            assert!(error.contains(message), "{from}: {error}");
        }
        let error = SpanSpec::parse_all(&["k:f".into()], &[]).unwrap_err().to_string();
        assert!(error.contains("one of both"), "{error}");
    }
}
