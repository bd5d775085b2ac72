//! Standard input, for the commands that read lines.

use std::io::{self, BufRead, Read};

use bytes::Bytes;
use tokio::io::AsyncBufRead;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::StreamReader;

use crate::model::text::{self, Mark};

const READ_BYTES: usize = 256 << 10;

/// With a `mark`, the input is decoded as text, and its byte-order mark is kept or dropped. With
/// `None`, its bytes come as they are.
pub fn stdin(mark: Option<Mark>) -> impl AsyncBufRead + Unpin {
    let (sender, chunks) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        if let Err(error) = forward(mark, &sender) {
            _ = sender.blocking_send(Err(error));
        }
    });
    StreamReader::new(ReceiverStream::new(chunks))
}

fn forward(mark: Option<Mark>, chunks: &mpsc::Sender<io::Result<Bytes>>) -> io::Result<()> {
    let mut stdin = io::stdin().lock();
    // The decoder waits for three bytes, which would hold a shorter typed line back.
    let is_short = match stdin.fill_buf()? {
        [] => return Ok(()),
        start => matches!(start, [b'\n'] | [_, b'\n']),
    };
    let mut input: Box<dyn Read> = match mark.filter(|_| !is_short) {
        Some(mark) => Box::new(text::reader(stdin, mark)),
        None => Box::new(stdin),
    };
    let mut buffer = vec![0; READ_BYTES];
    loop {
        let size = input.read(&mut buffer)?;
        if size == 0 || chunks.blocking_send(Ok(Bytes::copy_from_slice(&buffer[..size]))).is_err() {
            return Ok(());
        }
    }
}
