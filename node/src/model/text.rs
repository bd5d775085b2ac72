//! Turns the text that users hand over into UTF-8.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// What to do with UTF-8's byte-order mark.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Keep,
    Drop,
}

/// Input that starts with UTF-16's byte-order mark is transcoded. Any other bytes pass untouched.
pub fn reader(input: impl Read, mark: Mark) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(mark == Mark::Drop).build(input)
}

pub fn to_utf8(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len());
    reader(bytes, Mark::Drop).read_to_end(&mut text).expect("a slice is always readable");
    text
}
