//! Serializes little-endian fields one after another.

#[derive(Default)]
pub struct ByteWriter(pub Vec<u8>);

impl ByteWriter {
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u16(self, value: u16) -> Self {
        self.raw(&value.to_le_bytes())
    }

    pub fn u32(self, value: u32) -> Self {
        self.raw(&value.to_le_bytes())
    }

    pub fn u64(self, value: u64) -> Self {
        self.raw(&value.to_le_bytes())
    }

    pub fn words(self, words: &[u64]) -> Self {
        words.iter().copied().fold(self, Self::u64)
    }

    /// Appends `bytes`, truncated or zero-padded to `size`.
    pub fn fixed(mut self, bytes: &[u8], size: usize) -> Self {
        let end = self.0.len() + size;
        self.0.extend_from_slice(bytes);
        self.0.resize(end, 0);
        self
    }

    /// Appends a NUL-terminated string, padded to a multiple of 8 bytes.
    pub fn name(self, name: &[u8]) -> Self {
        self.fixed(name, padded_size(name))
    }

    /// Appends a string as perf's header has them: a `u32` length, then the padded text.
    pub fn text(self, text: impl AsRef<[u8]>) -> Self {
        self.u32(padded_size(text.as_ref()) as u32).name(text.as_ref())
    }

    /// Appends a `u32` count, then the items.
    pub fn list<T>(
        self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
        put: impl FnMut(Self, T) -> Self,
    ) -> Self {
        let items = items.into_iter();
        let counted = self.u32(items.len() as u32);
        items.fold(counted, put)
    }
}

fn padded_size(name: &[u8]) -> usize {
    (name.len() + 1).next_multiple_of(8)
}
