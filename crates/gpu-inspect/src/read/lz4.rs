//! Decodes one LZ4 block as a stream.
//!
//! An image is one raw block of up to 4 GiB, and the reader stops as soon as it has what it needs.
//! No crate can do that in bounded memory. `lz4_flex` decodes a block whole, and streams only LZ4
//! frames. liblz4's partial decoder (in `lzzzz`) cannot resume, so it would have to hold all that
//! comes before a cubin's toolkit note, which is the whole image if there is no note.

use std::io::{self, BufRead, Bytes, Read};

/// A match lies at most this far back.
const WINDOW: usize = 1 << 16;
const MIN_MATCH_LEN: u64 = 4;

/// A block does not mark its end, so the caller must stop at the size that it expects.
pub(super) struct Lz4Decoder<R> {
    input: Bytes<R>,
    /// A ring buffer of the latest output.
    history: Vec<u8>,
    written: usize,
    literals_left: u64,
    /// The length code of the match that follows the literals.
    next_match: Option<u8>,
    match_left: u64,
    distance: usize,
}

impl<R: BufRead> Lz4Decoder<R> {
    pub(super) fn new(input: R) -> Self {
        Self {
            input: input.bytes(),
            history: vec![0; WINDOW],
            written: 0,
            literals_left: 0,
            next_match: None,
            match_left: 0,
            distance: 0,
        }
    }

    fn next_byte(&mut self) -> io::Result<u8> {
        loop {
            if self.literals_left > 0 {
                self.literals_left -= 1;
                return self.input_byte();
            }
            if self.match_left > 0 {
                self.match_left -= 1;
                return Ok(self.history[(self.written - self.distance) % WINDOW]);
            }
            match self.next_match.take() {
                Some(code) => self.start_match(code)?,
                None => self.start_literals()?,
            }
        }
    }

    fn start_literals(&mut self) -> io::Result<()> {
        let token = self.input_byte()?;
        self.literals_left = self.length(token >> 4)?;
        self.next_match = Some(token & 0xf);
        Ok(())
    }

    fn start_match(&mut self, code: u8) -> io::Result<()> {
        self.distance = u16::from_le_bytes([self.input_byte()?, self.input_byte()?]).into();
        if !(1..=self.written).contains(&self.distance) {
            return Err(io::Error::other("an LZ4 match lies outside its image"));
        }
        self.match_left = self.length(code)? + MIN_MATCH_LEN;
        Ok(())
    }

    /// A code of 15 means that the next byte is added to it, and so does each such byte of 255.
    fn length(&mut self, code: u8) -> io::Result<u64> {
        let (mut length, mut more) = (u64::from(code), code == 0xf);
        while more {
            let byte = self.input_byte()?;
            length += u64::from(byte);
            more = byte == 0xff;
        }
        Ok(length)
    }

    fn input_byte(&mut self) -> io::Result<u8> {
        self.input.next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
    }
}

impl<R: BufRead> Read for Lz4Decoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        for byte in buffer.iter_mut() {
            *byte = self.next_byte()?;
            self.history[self.written % WINDOW] = *byte;
            self.written += 1;
        }
        Ok(buffer.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::span::head;

    #[test]
    fn a_match_may_overlap_its_own_output() {
        let block = b"\x22ab\x02\x00\x10c";
        assert_eq!(head(Lz4Decoder::new(&block[..]), 9).unwrap(), b"ababababc");
    }

    #[test]
    fn a_long_match_goes_round_the_window() {
        let block = [b"\x3fabc\x03\x00".as_slice(), &[0xff; 300], &[2]].concat();
        let size = 3 + 15 + 300 * 255 + 2 + 4;
        assert_eq!(head(Lz4Decoder::new(&block[..]), size).unwrap(), b"abc".repeat(size / 3));
    }

    #[test]
    fn a_match_before_the_start_or_a_short_block_is_an_error() {
        for block in [b"\x10a\x02\x00".as_slice(), b"\x10a\x00\x00", b"\x50ab"] {
            assert!(head(Lz4Decoder::new(block), 5).is_err(), "{block:?}");
        }
    }
}
