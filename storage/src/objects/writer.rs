//! Sends one object, a ledger at a time, and reads it back.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use geminga_proto::versioned::Versioned;
use geminga_proto::{Error, Result};
use object_store::path::Path;
use object_store::{MultipartUpload, PutMode, PutPayload};
use tokio_util::task::AbortOnDropHandle;

use super::client::Client;
use super::format::{MAGIC, encode_section, encode_trailer};
use super::{ObjectConfig, ObjectId, Objects};
use crate::LedgerId;
use crate::pb::object_directory::Listed;
use crate::pb::{ObjectBlock, ObjectDirectory, ObjectIndex, ObjectRecord, Part};

const PARTS_AT_ONCE: usize = 2;

pub struct Writer {
    client: Arc<Client>,
    config: ObjectConfig,
    object: ObjectId,
    path: Path,
    /// Of all that has been written.
    size: u64,
    crc: u32,
    unsent: VecDeque<Bytes>,
    unsent_bytes: usize,
    /// Once the object has outgrown one PUT.
    upload: Option<Box<dyn MultipartUpload>>,
    sending: VecDeque<AbortOnDropHandle<Result<()>>>,
    directory: ObjectDirectory,
}

/// A ledger that is being written. If it is dropped, what it has written is never read.
pub struct OpenPart {
    position: u64,
    index: ObjectIndex,
    block: ObjectBlock,
    block_bytes: usize,
}

impl Writer {
    pub fn new(objects: &Objects, object: ObjectId) -> Self {
        let mut writer = Self {
            client: objects.client.clone(),
            config: objects.config,
            object,
            path: objects.client.path_of(object),
            size: 0,
            crc: 0,
            unsent: VecDeque::new(),
            unsent_bytes: 0,
            upload: None,
            sending: VecDeque::new(),
            directory: ObjectDirectory::default(),
        };
        writer.push(Bytes::from_static(MAGIC));
        writer
    }

    pub fn begin_part(&self, ledger: LedgerId) -> OpenPart {
        OpenPart {
            position: self.size,
            index: ObjectIndex { ledger, ..Default::default() },
            block: ObjectBlock { ledger, ..Default::default() },
            block_bytes: 0,
        }
    }

    pub async fn add(&mut self, part: &mut OpenPart, entries: Vec<Bytes>) -> Result<()> {
        for entry in entries {
            part.block_bytes += size_of::<Bytes>() + entry.len();
            part.block.entries.push(entry);
            if part.block_bytes >= self.config.block_bytes {
                self.end_block(part);
            }
        }
        self.send_whole_parts().await
    }

    /// `listed` gets its place, which is also returned.
    pub fn end_part(&mut self, mut open: OpenPart, listed: Listed) -> Part {
        self.end_block(&mut open);
        let (position, index_size) = (open.position, self.push_section(&open.index));
        let part = Part { object: self.object.0, position, size: self.size - position, index_size };
        self.directory.ledgers.push(Listed { part: Some(part), ..listed });
        part
    }

    /// Returns the object's size and checksum, once the store has given all of it back unchanged.
    pub async fn finish(&mut self) -> Result<ObjectRecord> {
        let (position, directory) = (self.size, std::mem::take(&mut self.directory));
        self.push_section(&directory);
        self.push(encode_trailer(position));
        self.send_whole_parts().await?;
        if self.upload.is_none() {
            let payload = self.take(self.unsent_bytes);
            self.client.put(&self.path, payload, PutMode::Overwrite).await?;
        } else if self.unsent_bytes > 0 {
            self.send_part(self.unsent_bytes).await?;
        }
        self.until_sending_fewer_than(1).await?;
        if let Some(upload) = &mut self.upload {
            self.client.send(&self.path, 0, upload.complete()).await?;
            self.upload = None;
        }
        verify(&self.client, self.object, self.size, self.crc, self.config.part_bytes).await?;
        Ok(ObjectRecord { size: self.size, crc: self.crc, ..Default::default() })
    }

    fn end_block(&mut self, part: &mut OpenPart) {
        let count = part.block.entries.len();
        if count > 0 {
            part.index.sizes.push(self.push_section(&part.block));
            part.index.counts.push(count as u32);
            part.block.first += count as u64;
            part.block.entries.clear();
            part.block_bytes = 0;
        }
    }

    fn push_section(&mut self, content: &impl Versioned) -> u32 {
        let position = self.size;
        encode_section(self.object, position, content).into_iter().for_each(|it| self.push(it));
        (self.size - position) as u32
    }

    fn push(&mut self, bytes: Bytes) {
        self.size += bytes.len() as u64;
        self.crc = crc32c::crc32c_append(self.crc, &bytes);
        self.unsent_bytes += bytes.len();
        self.unsent.push_back(bytes);
    }

    fn take(&mut self, mut size: usize) -> PutPayload {
        self.unsent_bytes -= size;
        let next = || {
            let chunk = match self.unsent.front_mut().filter(|_| size > 0)? {
                front if front.len() > size => front.split_to(size),
                _ => self.unsent.pop_front()?,
            };
            size -= chunk.len();
            Some(chunk)
        };
        std::iter::from_fn(next).collect()
    }

    /// Some stores want all parts but the last to be equal.
    async fn send_whole_parts(&mut self) -> Result<()> {
        while self.unsent_bytes >= self.config.part_bytes {
            self.send_part(self.config.part_bytes).await?;
        }
        Ok(())
    }

    async fn send_part(&mut self, size: usize) -> Result<()> {
        self.until_sending_fewer_than(PARTS_AT_ONCE).await?;
        let upload = match self.upload.take() {
            Some(upload) => upload,
            None => self.client.begin_parts(&self.path).await?,
        };
        let payload = self.take(size);
        let step = self.upload.insert(upload).put_part(payload);
        let (client, path) = (self.client.clone(), self.path.clone());
        let task = tokio::spawn(async move { client.send(&path, size, step).await });
        self.sending.push_back(AbortOnDropHandle::new(task));
        Ok(())
    }

    async fn until_sending_fewer_than(&mut self, count: usize) -> Result<()> {
        while self.sending.len() >= count
            && let Some(oldest) = self.sending.pop_front()
        {
            oldest.await.map_err(|error| Error::internal(error.to_string()))??;
        }
        Ok(())
    }
}

impl Drop for Writer {
    /// Or the store would keep the parts, where no listing shows them.
    fn drop(&mut self) {
        let Some(mut upload) = self.upload.take() else { return };
        let (client, path) = (self.client.clone(), self.path.clone());
        super::in_background(async move { _ = client.send(&path, 0, upload.abort()).await });
    }
}

/// An ETag is no checksum, so it reads every byte.
pub async fn verify(
    client: &Client,
    object: ObjectId,
    size: u64,
    crc: u32,
    step: usize,
) -> Result<()> {
    let starts = futures::stream::iter((0..size).step_by(step));
    let pieces = starts.map(|start| client.get_range(object, start..size.min(start + step as u64)));
    let add = |crc, piece: Bytes| std::future::ready(Ok(crc32c::crc32c_append(crc, &piece)));
    match pieces.buffered(PARTS_AT_ONCE).try_fold(0, add).await? == crc {
        true => Ok(()),
        false => {
            Err(Error::corrupt(format!("object {} came back changed", client.path_of(object))))
        }
    }
}
