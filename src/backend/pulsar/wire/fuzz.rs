//! The bodies of the targets in `fuzz/`. They live here to reach the parsers, and so that the tests run them too.

use bytes::{Bytes, BytesMut};

use super::compression::{compress, decompress, decompress_entry};
use super::entry::RawEntry;
use super::fields::FieldsView;
use super::proto::CompressionType;
use super::{batch, frame};

const LIMIT: usize = 64 * 1024;

/// A stream gives the same frames whether it arrives at once or in reads of the size in its first byte.
pub fn frames(data: &[u8]) {
    let Some((read_size, stream)) = data.split_first() else { return };
    let read_all = |read_size: usize| {
        let (mut input, mut frames) = (BytesMut::new(), Vec::new());
        for read in stream.chunks(read_size.max(1)) {
            input.extend_from_slice(read);
            loop {
                match frame::decode(&mut input, LIMIT) {
                    Ok(Some(frame)) => frames.push((frame.command.type_number(), frame.rest)),
                    Ok(None) => break,
                    Err(_) => return frames,
                }
            }
        }
        frames
    };
    assert_eq!(read_all(usize::from(*read_size)), read_all(stream.len()));
}

/// All that a consumer does with an entry. The checksum's verdict is ignored, or no input would get past it.
pub fn entry(data: &[u8]) {
    let Ok(entry) = RawEntry::split(data) else { return };
    let _ = entry.verify_checksum();
    if let Ok(fields) = FieldsView::unbatched(entry.metadata) {
        assert!(fields.properties.count() <= entry.metadata.len() / 2);
    }
    let Ok(metadata) = entry.decode_metadata() else { return };
    if let Ok(payload) = decompress_entry(&metadata, Bytes::copy_from_slice(entry.payload), LIMIT) {
        assert!(payload.len() <= LIMIT.max(entry.payload.len()));
        walk_batch(&payload, metadata.num_messages_in_batch());
    }
}

/// A batch, after a byte that gives its count.
pub fn batch(data: &[u8]) {
    if let Some((count, batch)) = data.split_first() {
        walk_batch(batch, count.cast_signed().into());
    }
}

fn walk_batch(batch: &[u8], count: i32) {
    let Ok(messages) = batch::split(batch, count) else { return };
    assert!(messages.remaining() <= batch.len());
    let mut size = 0;
    for message in messages.flatten() {
        size += 4 + message.metadata.len() + message.payload.len();
        assert!(message.fields.properties.count() <= message.metadata.len() / 2);
    }
    assert!(size <= batch.len());
}

/// Compressed bytes, after one byte for the codec and two for the stated size. They must also survive a round trip.
pub fn decompression(data: &[u8]) {
    let Some(([codec, size @ ..], input)) = data.split_first_chunk::<3>() else { return };
    let Ok(codec) = CompressionType::try_from(i32::from(codec % 5)) else { return };
    let size = usize::from(u16::from_be_bytes(*size));
    if let Ok(output) = decompress(codec, input, size, LIMIT) {
        assert_eq!(output.len(), size);
    }
    let round_trip = compress(codec, input).map(|compressed| decompress(codec, &compressed, input.len(), input.len()));
    assert!(matches!(round_trip, Ok(Ok(output)) if output == input));
}
