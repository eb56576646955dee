//! The names that an error suggests when a name matches nothing, or too much. Pure.

use std::collections::BTreeSet;

const CANDIDATES_SHOWN: usize = 10;
const NEAR_NAMES_SHOWN: usize = 3;

/// The first few of what may be a great many candidates, for an error's one line.
pub fn first_few(candidates: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    let mut rest = candidates.into_iter();
    let shown: Vec<_> = rest.by_ref().take(CANDIDATES_SHOWN).map(|it| it.to_string()).collect();
    match rest.count() {
        0 => shown.join(separator),
        more => format!("{} and {more} more", shown.join(separator)),
    }
}

/// What `typed` may be a misspelling of, the nearest first. `known` pairs each path, whose leading
/// namespaces may be left out, with the name to show.
pub fn near_names<N: Ord>(
    typed: &str,
    known: impl Iterator<Item = (impl AsRef<str>, N)>,
) -> Vec<N> {
    let typed = typed.to_lowercase();
    let tolerance = 1 + typed.len() / 5;
    // The lengths rule out most names far more cheaply than the distance does.
    let distance = |name: &str| {
        (name.len().abs_diff(typed.len()) <= tolerance)
            .then(|| strsim::osa_distance(&name.to_lowercase(), &typed))
            .filter(|&distance| distance <= tolerance)
    };
    let near: BTreeSet<_> = known
        .filter_map(|(path, shown)| {
            let path = path.as_ref();
            let endings = path.match_indices("::").map(|(at, _)| &path[at + 2..]);
            Some((endings.chain([path]).filter_map(distance).min()?, shown))
        })
        .collect();
    near.into_iter().take(NEAR_NAMES_SHOWN).map(|(_, shown)| shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_cut_and_counted() {
        assert_eq!(first_few(0..2, ", "), "0, 1");
        assert_eq!(first_few(0..12, ","), "0,1,2,3,4,5,6,7,8,9 and 2 more");
    }
}
