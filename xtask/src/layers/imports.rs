//! Finds what Rust source imports. Pure.

use anyhow::{Result, anyhow};
use proc_macro2::{TokenStream, TokenTree};

pub fn tokens_of(source: &str) -> Result<TokenStream> {
    source.parse().map_err(|error| anyhow!("{error}"))
}

/// The names that follow `root::`, alone or in braces.
pub fn paths_from(root: &str, code: TokenStream) -> Vec<String> {
    let tokens: Vec<_> = code.into_iter().collect();
    let mut names = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        match (token, &tokens[at + 1..]) {
            (TokenTree::Group(group), _) => names.extend(paths_from(root, group.stream())),
            (TokenTree::Ident(word), [colon, _, next, ..]) if word == root && is(colon, ':') => {
                let paths: Vec<_> = match next {
                    TokenTree::Group(braces) => braces.stream().into_iter().collect(),
                    name => vec![name.clone()],
                };
                let firsts = paths.split(|token| is(token, ',')).filter_map(<[_]>::first);
                names.extend(firsts.map(ToString::to_string));
            }
            _ => {}
        }
    }
    names
}

fn is(token: &TokenTree, sign: char) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == sign)
}
