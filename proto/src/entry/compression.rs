//! The four codecs, framed as Pulsar's Java, C++ and Go clients frame them.

use std::io::{self, Read, Write};

use bytes::Bytes;

use crate::{Error, Result};

/// Neither LZ4 nor Snappy can expand further, so a larger claim is refused before allocating.
const MAX_BLOCK_RATIO: usize = 256;

/// How an entry's payload is compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    #[default]
    None = 0,
    Lz4 = 1,
    Zlib = 2,
    Zstd = 3,
    Snappy = 4,
}

impl Compression {
    #[doc(hidden)]
    pub const ALL: [Self; 5] = [Self::None, Self::Lz4, Self::Zlib, Self::Zstd, Self::Snappy];

    /// The codec's name in lower case, such as `lz4`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Lz4 => "lz4",
            Self::Zlib => "zlib",
            Self::Zstd => "zstd",
            Self::Snappy => "snappy",
        }
    }

    pub(super) fn from_number(number: i32) -> Result<Self> {
        (Self::ALL.into_iter().find(|&codec| codec as i32 == number))
            .ok_or_else(|| Error::unsupported(format!("unknown compression codec {number}")))
    }

    /// `None` means that the payload must travel uncompressed.
    pub(super) fn compress(self, plain: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::None => None,
            Self::Lz4 => Some(lz4_flex::block::compress(plain)),
            Self::Zlib => {
                let level = flate2::Compression::default();
                let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), level);
                encoder.write_all(plain).and_then(|()| encoder.finish()).ok()
            }
            Self::Zstd => zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL).ok(),
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).ok(),
        }
    }

    pub(super) fn decompress(self, data: Bytes, size: usize) -> Result<Bytes> {
        let plain = match self {
            Self::None => return Ok(data),
            _ if size > super::MAX_WHOLE_MESSAGE_BYTES => {
                Err(io::Error::other("that is over the limit"))
            }
            Self::Lz4 => decompress_block(&data, size, lz4_flex::block::decompress_into),
            Self::Snappy => decompress_block(&data, size, |data, plain| {
                snap::raw::Decoder::new().decompress(data, plain)
            }),
            // Java's zlib stream may lack its end marker, so an error past the known size is no fault.
            Self::Zlib => {
                let mut decoder = flate2::bufread::ZlibDecoder::new(&data[..]);
                read_up_to(&mut decoder, size).and_then(|plain| match decoder.read(&mut [0]) {
                    Ok(1) => Err(io::Error::other("it is longer")),
                    _ => Ok(plain),
                })
            }
            Self::Zstd => zstd::Decoder::with_buffer(&data[..])
                .and_then(|decoder| read_up_to(decoder, size + 1)),
        };
        let cause = match plain {
            Ok(plain) if plain.len() == size => return Ok(plain.into()),
            Ok(_) => "it has another size".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Error::corrupt(format!(
            "a {} payload does not decompress to its declared {size} bytes: {cause}",
            self.name()
        )))
    }
}

fn decompress_block<E: std::error::Error + Send + Sync + 'static>(
    data: &[u8],
    size: usize,
    decompress: impl FnOnce(&[u8], &mut [u8]) -> Result<usize, E>,
) -> io::Result<Vec<u8>> {
    if size > data.len().saturating_mul(MAX_BLOCK_RATIO) {
        return Err(io::Error::other("it is too short"));
    }
    let mut plain = vec![0; size];
    let written = decompress(data, &mut plain).map_err(io::Error::other)?;
    plain.truncate(written);
    Ok(plain)
}

/// Grows the buffer as data arrives, rather than trusting `limit`.
fn read_up_to(decoder: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut plain = Vec::with_capacity(limit.min(1 << 20));
    decoder.take(limit as u64).read_to_end(&mut plain)?;
    Ok(plain)
}
