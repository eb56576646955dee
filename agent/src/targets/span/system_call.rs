//! System calls by their plain names.

use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use syscalls::Sysno;

use crate::targets::{Pattern, pattern::near_names};

const NEVER_RETURN: [&str; 2] = ["exit", "exit_group"];
/// The generic table has these numbers for 32-bit architectures alone.
const OF_32_BIT_TIME: RangeInclusive<i32> = 403..=423;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SystemCall {
    pub name: &'static str,
    pub number: u32,
}

impl SystemCall {
    /// Calibration makes this one, which does next to nothing.
    pub const IDLE: Self = Self::of(Sysno::sched_get_priority_min);

    const fn of(call: Sysno) -> Self {
        Self { name: call.name(), number: call.id() as u32 }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let all = Sysno::iter().filter(|call| !OF_32_BIT_TIME.contains(&call.id())).map(Self::of);
        // The kernel and strace have the same name for it on both architectures.
        all.map(
            |call| if call.name == "fstatat" { Self { name: "newfstatat", ..call } } else { call },
        )
    }

    pub fn matching(pattern: &Pattern) -> Result<Vec<Self>> {
        let found: Vec<_> = Self::all().filter(|call| pattern.matches(call.name)).collect();
        if found.is_empty() {
            let typed = pattern.to_string();
            let mut near = near_names(&typed, Self::all().map(|call| (call.name, call.name)));
            // arm64 has only the newer forms, such as `openat`.
            near.extend(Self::all().map(|call| call.name).filter(|name| name.starts_with(&typed)));
            near.sort_unstable();
            near.dedup();
            let near = if near.is_empty() {
                String::new()
            } else {
                format!(" (near names: {})", near.join(", "))
            };
            bail!(
                "{} has no system call {typed}{near}; see `spe-agent list syscalls`",
                std::env::consts::ARCH
            );
        }
        Ok(found)
    }

    /// Those that match, and that a span can enclose.
    pub fn returning(pattern: &Pattern) -> Result<Vec<Self>> {
        let mut found = Self::matching(pattern)?;
        found.retain(|call| !NEVER_RETURN.contains(&call.name));
        ensure!(!found.is_empty(), "the system call {pattern} never returns; name another");
        Ok(found)
    }
}

#[test]
fn numbers_are_the_c_librarys() {
    use nix::libc;
    let number =
        |name| SystemCall::returning(&Pattern::new(name)).map(|it| i64::from(it[0].number));
    assert_eq!(number("read").unwrap(), libc::SYS_read);
    assert_eq!(number("newfstatat").unwrap(), libc::SYS_newfstatat);
    assert!(number("opena").unwrap_err().to_string().contains("openat"));
    assert!(number("exit_group").unwrap_err().to_string().contains("never returns"));
}
