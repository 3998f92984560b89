//! What must hold of the command's input, whatever it is. `fuzz/` runs this under libFuzzer.

use bytes::Bytes;
use pulsix::Message;
use pulsix::fuzz::{Target, texts};

use super::{Format, Parser};
use crate::units;

/// A byte that chooses the format and the size of the reads, and a file. Its messages do not depend on that size.
pub const INPUT: Target = Target {
    check: |data| {
        let Some((&choice, file)) = data.split_first() else { return false };
        let format = Format { json: choice % 2 == 1, longest_line: 200 };
        let (messages, is_valid) = read_all(file, format, file.len());
        assert_eq!(read_all(file, format, usize::from(choice / 2)), (messages.clone(), is_valid));
        is_valid && !messages.is_empty()
    },
    samples: || {
        let utf16 = "\u{feff}one\r\n注文 😀".encode_utf16().flat_map(u16::to_le_bytes);
        let mut samples = texts(&[
            "\x06\u{feff}one\r\n\n two",
            "\x03{\"key\":7,\"value\":\"a\\u00e9\",\"properties\":{\"a\":1},\"event_time\":\"2024-05-01T12:00:00Z\"}\n",
            "\x05{\"value_base64\":\"/w==\",\"ordering_key\":\"k\",\"event_time\":1500.0,\"deliver_after\":\"1m 2s\"}",
        ]);
        samples.push([2].into_iter().chain(utf16).collect());
        samples
    },
};

fn read_all(file: &[u8], format: Format, read_size: usize) -> (Vec<(u64, Message)>, bool) {
    let mut parser = Parser::new(format);
    let mut reads = file.chunks(read_size.max(1)).chain([&[][..]]);
    let is_valid = reads.all(|read| parser.push(Bytes::copy_from_slice(read), read.is_empty()).is_ok());
    (parser.entries.into_iter().filter_map(|entry| Some((entry.line, entry.message.ok()?))).collect(), is_valid)
}

/// A size or a duration reads back from its smallest unit.
pub const UNITS: Target = Target {
    check: |data| {
        let text = String::from_utf8_lossy(data);
        let size = units::bytes(&text).inspect(|&size| assert_eq!(units::bytes(&size.to_string()), Ok(size)));
        let duration = units::duration(&text).inspect(|&duration| {
            let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
            assert_eq!(units::duration(&format!("{seconds}s {nanos}ns")), Ok(duration));
        });
        size.is_ok() || duration.is_ok()
    },
    samples: || texts(&["65536", "64 KiB", "2GB", "1m 500ms", "1.5h"]),
};

#[test]
fn input_and_units_hold_on_damaged_samples() {
    INPUT.try_damaged_samples();
    UNITS.try_damaged_samples();
}
