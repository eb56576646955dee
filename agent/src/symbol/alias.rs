//! Chooses, among several names for one address, the one that a programmer would write. Pure.

/// The linker's marks at the edges of the kernel's sections share an address with a function.
const MARK_ENDINGS: [&str; 5] =
    ["_text_start", "_text_end", "_stext", "_sinittext", "__exittext_begin"];
/// Every module gives these second names to its own functions.
const MODULE_HOOKS: [&str; 2] = ["init_module", "cleanup_module"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Binding {
    #[default]
    Global,
    Weak,
    Local,
}

#[derive(Clone, Copy)]
pub struct Alias<'a> {
    /// The symbol's name, without its version.
    pub name: &'a [u8],
    pub binding: Binding,
    /// Whether only programs that were linked against an older library use it, as with `cfree`.
    pub is_superseded: bool,
}

/// A name from `.symtab`, which writes the default version of a symbol as `name@@VERSION`, and the
/// others with one `@`.
pub struct Versioned<'a> {
    pub name: &'a [u8],
    pub version: Option<&'a [u8]>,
    pub is_superseded: bool,
}

impl<'a> Versioned<'a> {
    pub fn of(symbol: &'a [u8]) -> Self {
        let Some(at) = memchr::memchr(b'@', symbol) else {
            return Self { name: symbol, version: None, is_superseded: false };
        };
        let (name, tag) = (&symbol[..at], &symbol[at + 1..]);
        let default = tag.strip_prefix(b"@");
        Self { name, version: default.or(Some(tag)), is_superseded: default.is_none() }
    }
}

impl<'a> Alias<'a> {
    /// The alias with the lowest rank is shown. Underscores weigh more than weak binding, because
    /// libc's `puts` is a weak alias of `_IO_puts`.
    pub fn rank(self) -> impl Ord + use<'a> {
        let Self { name, binding, is_superseded } = self;
        let is_mark = MARK_ENDINGS.iter().any(|ending| name.ends_with(ending.as_bytes()))
            || MODULE_HOOKS.iter().any(|hook| name == hook.as_bytes());
        let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
        let (is_local, is_weak) = (binding == Binding::Local, binding == Binding::Weak);
        (is_mark, is_superseded, is_local, underscores, is_weak, name.len(), name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lists are those of `nm` on Debian 12's libc and kernels. `@` marks an old version.
    #[test]
    fn the_name_in_the_manual_wins_in_any_order() {
        for aliases in [
            "T:free T:__libc_free T:cfree@ t:__GI___libc_free",
            "W:open W:open64 W:__open W:__open64 t:__libc_open64",
            "T:memcmp W:bcmp",
            "W:puts T:_IO_puts",
            "W:memcpy T:__memcpy T:__pi_memcpy",
            "T:__x64_sys_getppid T:__ia32_sys_getppid t:__do_sys_getppid",
            "t:gic_handle_irq T:__irqentry_text_start T:_stext",
            "t:nf_conntrack_standalone_init t:init_module",
        ] {
            let parse = |word: &'static str| Alias {
                name: word[2..].trim_end_matches('@').as_bytes(),
                binding: match &word[..1] {
                    "T" => Binding::Global,
                    "W" => Binding::Weak,
                    _ => Binding::Local,
                },
                is_superseded: word.ends_with('@'),
            };
            let (best, others) = aliases.split_once(' ').unwrap();
            for other in others.split(' ') {
                assert!(parse(best).rank() < parse(other).rank(), "{best} {other}");
            }
        }
    }
}
