//! Drops a byte order mark, and turns UTF-16 into UTF-8. Any other bytes pass unchanged.

use anyhow::{anyhow, bail};
use bytes::Bytes;

#[derive(Debug, Clone, Copy)]
enum Encoding {
    Unchanged,
    Utf16(fn([u8; 2]) -> u16),
}

#[derive(Debug, Default)]
pub struct Decoder {
    encoding: Option<Encoding>,
    /// The start of the input until it shows its encoding, and after that a character that a read has cut in two.
    held: Vec<u8>,
}

impl Decoder {
    /// Returns the text that `chunk` completes, up to the error if there is one.
    pub fn push(&mut self, chunk: Bytes, is_last: bool) -> (Bytes, anyhow::Result<()>) {
        if let Some(Encoding::Unchanged) = self.encoding {
            return (chunk, Ok(()));
        }
        self.held.extend_from_slice(&chunk);
        // A short first line must not wait for the next, unless its line end may be half a character.
        let has_a_line = self.held.contains(&b'\n') && self.held.get(1) != Some(&0);
        if self.encoding.is_none() && (self.held.len() >= 4 || has_a_line || is_last) {
            match detect(&self.held) {
                Ok((encoding, mark)) => {
                    self.encoding = Some(encoding);
                    self.held.drain(..mark);
                }
                Err(error) => return (Bytes::new(), Err(error)),
            }
        }
        match self.encoding {
            None => (Bytes::new(), Ok(())),
            Some(Encoding::Unchanged) => (std::mem::take(&mut self.held).into(), Ok(())),
            Some(Encoding::Utf16(unit)) => self.transcode(unit, is_last),
        }
    }

    fn transcode(&mut self, unit: fn([u8; 2]) -> u16, is_last: bool) -> (Bytes, anyhow::Result<()>) {
        let (pairs, _) = self.held.as_chunks();
        let text: String = char::decode_utf16(pairs.iter().copied().map(unit)).map_while(Result::ok).collect();
        self.held.drain(..2 * text.encode_utf16().count());
        // No character takes more than four bytes, so with that many left the next one is broken.
        let is_broken = self.held.len() >= if is_last { 1 } else { 4 };
        let broken = || anyhow!("it starts as UTF-16, but has a character that is cut off or not valid");
        (text.into(), if is_broken { Err(broken()) } else { Ok(()) })
    }
}

/// The encoding of an input that begins with `start`, and the length of its byte order mark.
fn detect(start: &[u8]) -> anyhow::Result<(Encoding, usize)> {
    Ok(match start {
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => bail!("it is UTF-32: save it as UTF-8"),
        [0xEF, 0xBB, 0xBF, ..] => (Encoding::Unchanged, 3),
        [0xFF, 0xFE, ..] => (Encoding::Utf16(u16::from_le_bytes), 2),
        [0xFE, 0xFF, ..] => (Encoding::Utf16(u16::from_be_bytes), 2),
        [b' '..=b'~', 0, b'\t'..=b'~', 0, ..] | [0, b' '..=b'~', 0, b'\t'..=b'~', ..] => {
            bail!("it looks like UTF-16 without a byte order mark: save it as UTF-8")
        }
        _ => (Encoding::Unchanged, 0),
    })
}
