//! GNU build ids, and the padding that perf gives them. Pure.

use std::fmt;

/// perf keeps no more of an id, and its old versions pad a shorter one to this with zeros.
const RECORDED_SIZE: usize = 20;
/// The sizes of SHA-1, MD5 and xxHash ids.
const USUAL_SIZES: [usize; 3] = [RECORDED_SIZE, 16, 8];

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct BuildId(Box<[u8]>);

impl BuildId {
    /// `None` if `bytes` is empty or all zeros.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        bytes.iter().any(|&byte| byte != 0).then(|| Self(bytes.into()))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn matches(&self, other: &[u8]) -> bool {
        resized(&self.0, RECORDED_SIZE) == resized(other, RECORDED_SIZE)
    }

    /// The id with and without padding, as it may stand in a file's name.
    pub(super) fn spellings(&self) -> impl Iterator<Item = Self> {
        let others = USUAL_SIZES.into_iter().map(|size| Self(resized(&self.0, size).into()));
        [self.clone()].into_iter().chain(others.filter(move |id| id != self && self.matches(&id.0)))
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

fn resized(bytes: &[u8], size: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    bytes.resize(size, 0);
    bytes
}
