//! Seeded properties of the parsers. What is encoded by hand is checked against prost, in both directions.

mod batches;
mod codecs;
mod frames;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use prost::Message;

use super::batch::{self, Fields};
use super::proto::{CommandMessage, MessageMetadata};
use super::{compression, frame, fuzz};

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(0x0e01), failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_fuzz_targets_hold_on_damaged_deliveries(payload in bytes(40), codec in 0..5_u8, damage in damage()) {
        let mut batch = Vec::new();
        batch::append(&Fields::<std::iter::Empty<_>>::default(), &payload, &mut batch);
        let compressed = compression::compress(i32::from(codec).try_into().unwrap(), &batch).unwrap();
        let metadata = MessageMetadata {
            compression: Some(codec.into()),
            uncompressed_size: Some(batch.len() as u32),
            num_messages_in_batch: Some(1),
            ..Default::default()
        };
        let (mut entry, mut stream) = (Vec::new(), vec![7]);
        frame::encode_entry_head(&[&metadata.encode_to_vec()], &compressed, &mut entry);
        entry.extend(&compressed);
        frame::encode_head(CommandMessage::default(), entry.len(), &mut stream);
        stream.extend(&entry);

        fuzz::frames(&damage.to(stream));
        fuzz::entry(&damage.to(entry));
        fuzz::decompression(&damage.to([&[codec, 0, batch.len() as u8], &compressed[..]].concat()));
        fuzz::batch(&damage.to([&[1], &batch[..]].concat()));
    }
}

fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..=most)
}

/// Overwrites a few bytes of valid input and may cut it short, which gets deeper into a parser than noise does.
#[derive(Debug, Clone)]
struct Damage {
    edits: Vec<(Index, u8)>,
    cut: Option<Index>,
}

fn damage() -> impl Strategy<Value = Damage> {
    let byte = prop_oneof![any::<u8>(), Just(0), Just(0x7f), Just(0xff)];
    (prop::collection::vec((any::<Index>(), byte), 1..4), prop::option::weighted(0.3, any::<Index>()))
        .prop_map(|(edits, cut)| Damage { edits, cut })
}

impl Damage {
    fn to(&self, mut input: Vec<u8>) -> Vec<u8> {
        let size = input.len();
        if size > 0 {
            self.edits.iter().for_each(|(at, byte)| input[at.index(size)] = *byte);
            input.truncate(self.cut.map_or(size, |at| at.index(size)));
        }
        input
    }
}
