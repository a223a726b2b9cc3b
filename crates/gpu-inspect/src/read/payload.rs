//! The bytes of one image, decoded only as far as they are read.

use std::io::{self, BufReader, Read};

use super::{
    lz4,
    span::{self, Span},
};
use crate::contents::Compression;

#[derive(Clone, Copy)]
pub(super) struct Payload<'a> {
    pub(super) stored: Span<'a>,
    pub(super) compression: Compression,
    /// The size after decoding.
    pub(super) size: u64,
}

impl<'a> Payload<'a> {
    pub(super) fn plain(stored: Span<'a>) -> Self {
        Self { stored, compression: Compression::None, size: stored.len() }
    }

    pub(super) fn open(self) -> io::Result<impl Read + 'a> {
        let decoded: Box<dyn Read> = match self.compression {
            Compression::None => Box::new(self.stored),
            Compression::Lz4 => Box::new(lz4::Lz4Decoder::new(BufReader::new(self.stored))),
            Compression::Zstd => Box::new(zstd::Decoder::new(self.stored)?.single_frame()),
        };
        Ok(decoded.take(self.size))
    }

    /// The first `most` decoded bytes, or all that there are.
    pub(super) fn head(self, most: usize) -> io::Result<Vec<u8>> {
        span::head(self.open()?, most)
    }
}
