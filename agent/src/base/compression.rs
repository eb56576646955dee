//! Unpacks what gzip, xz or zstd has packed.

use std::io::{self, Read};

/// How many bytes tell the formats apart.
pub const MAGIC_SIZE: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum Packer {
    #[display("gzip")]
    Gzip,
    #[display("xz")]
    Xz,
    #[display("zstd")]
    Zstd,
}

impl Packer {
    /// Goes by a file's first bytes, since its name may have been lost.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Xz),
            // `pzstd` begins with a frame that is to be skipped.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    pub fn unpack<'a>(
        self,
        packed: impl Read + Send + 'a,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(flate2::read::MultiGzDecoder::new(packed)),
            Self::Xz => Box::new(lzma_rust2::XzReader::new(io::BufReader::new(packed), true)),
            Self::Zstd => Box::new(zstd::Decoder::new(packed)?),
        })
    }
}
