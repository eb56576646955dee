//! Reads the namespaces, classes and function of a C++ name that the demangler rejects. Pure.
//!
//! Each version of C++ adds to the mangling of template arguments and parameters, as C++20 has with
//! its constraints. The plain names around those keep their form.

/// Such as `shop::scale<...>`. `None` if the name has a part of another kind, such as an operator.
pub fn of(symbol: &str) -> Option<String> {
    let mut rest = symbol.strip_prefix("_Z")?.trim_start_matches('L');
    let nested =
        rest.strip_prefix('N').map(|it| it.trim_start_matches(['r', 'V', 'K', 'R', 'O', 'H']));
    rest = nested.unwrap_or(rest);
    let mut parts: Vec<String> = Vec::new();
    loop {
        match rest.as_bytes() {
            [b'S', b't', ..] => parts.push(take(&mut rest, 2).map(|_| "std".into())?),
            [b'0'..=b'9', ..] if nested.is_some() || parts.iter().all(|part| part == "std") => {
                parts
                    .push(source_name(&mut rest)?.replace("_GLOBAL__N_1", "(anonymous namespace)"));
            }
            [b'B', ..] => _ = take(&mut rest, 1).and_then(|_| source_name(&mut rest))?,
            [b'L' | b'F', b'0'..=b'9', ..] if nested.is_some() => _ = take(&mut rest, 1),
            [b'I', ..] => {
                parts.last_mut()?.push_str("<...>");
                if nested.is_none() {
                    break;
                }
                skip_arguments(&mut rest)?;
            }
            [b'E', ..] => break,
            _ if nested.is_some() => return None,
            _ => break,
        }
    }
    // A piece such as a coroutine's `.resume` is another function.
    let suffix = symbol.find('.').map_or("", |dot| &symbol[dot..]);
    (!parts.is_empty()).then(|| parts.join("::") + suffix)
}

fn take<'a>(rest: &mut &'a str, length: usize) -> Option<&'a str> {
    let taken;
    (taken, *rest) = rest.split_at_checked(length)?;
    Some(taken)
}

/// A length, and that many characters.
fn source_name<'a>(rest: &mut &'a str) -> Option<&'a str> {
    let length = take(rest, rest.find(|it: char| !it.is_ascii_digit())?)?.parse().ok()?;
    take(rest, length)
}

/// Passes over a list of template arguments, by counting what opens and what closes.
fn skip_arguments(rest: &mut &str) -> Option<()> {
    let mut depth = 0_usize;
    loop {
        let (length, opens) = match rest.as_bytes() {
            [b'0'..=b'9', ..] => source_name(rest).map(|_| (0, false))?,
            [b'E', ..] if depth == 1 => return take(rest, 1).map(drop),
            [b'E', ..] => {
                depth -= 1;
                (1, false)
            }
            // A literal's value, a back reference and an array's length are no lengths of names.
            [b'L', b'a'..=b'z', ..] => (rest.find('E')? + 1, false),
            [b'S' | b'T' | b'A', b'0'..=b'9' | b'A'..=b'Z' | b'_', ..] => {
                (rest.find('_')? + 1, false)
            }
            [b'D', b't' | b'T', ..] | [b'c', b'l', ..] | [b's', b'r', b'0'..=b'9', ..] => (2, true),
            [b'I' | b'N' | b'X' | b'J' | b'F' | b'L', ..] => (1, true),
            _ => (1, false),
        };
        take(rest, length)?;
        depth += usize::from(opens);
    }
}

/// The symbols are those that clang 19 gives.
#[test]
fn constrained_functions_keep_their_plain_parts() {
    for (symbol, name) in [
        ("_ZN4shop5scaleITkSt8integraliEET_S1_", "shop::scale<...>"),
        ("_ZN4shop5widenIlQeqstT_Li8EEES1_S1_", "shop::widen<...>"),
        ("_ZN4shop4clipITkSt14floating_pointdEEDaT_", "shop::clip<...>"),
        ("_ZN4shop4CartIiE3addEiQsr3stdE8copyableIT_E", "shop::Cart<...>::add"),
        ("_ZN4shop5fixedITnDaLi3EEElv", "shop::fixed<...>"),
        (
            "_ZN4shop5olderIiTnNSt9enable_ifIXsr3stdE13is_integral_vIT_EEiE4typeELi0EEES2_S2_",
            "shop::older<...>",
        ),
        ("_ZN4shop5labelB5cxx11Ei", "shop::label"),
    ] {
        assert_eq!(of(symbol).as_deref(), Some(name), "{symbol}");
        (0..symbol.len()).for_each(|cut| drop(of(&symbol[..cut])));
    }
}
