//! What a subscription has acked.

use std::collections::{BTreeMap, BTreeSet};

pub(super) struct Cursor {
    /// The first position that is not acked.
    floor: u64,
    /// Acked positions above the floor.
    acked: BTreeSet<u64>,
    /// For batches that are acked in part: a set bit is a message that is not.
    ack_sets: BTreeMap<u64, Vec<i64>>,
}

impl Cursor {
    pub(super) fn at(floor: u64) -> Self {
        Self { floor, acked: BTreeSet::new(), ack_sets: BTreeMap::new() }
    }

    pub(super) fn floor(&self) -> u64 {
        self.floor
    }

    pub(super) fn is_acked(&self, position: u64) -> bool {
        position < self.floor || self.acked.contains(&position)
    }

    /// Empty unless the entry is acked in part.
    pub(super) fn ack_set(&self, position: u64) -> &[i64] {
        self.ack_sets.get(&position).map_or(&[], Vec::as_slice)
    }

    /// How many of the `messages` in an unacked entry are still unacked.
    pub(super) fn unacked_in(&self, position: u64, messages: u32) -> u32 {
        match self.ack_set(position) {
            [] => messages,
            words => words.iter().map(|word| word.count_ones()).sum::<u32>().min(messages),
        }
    }

    /// The number of unacked entries before `end`.
    pub(super) fn backlog(&self, end: u64) -> u64 {
        end.saturating_sub(self.floor).saturating_sub(self.acked.len() as u64)
    }

    /// Acks the messages that `ack_set` leaves out: all of them, if it is empty.
    pub(super) fn ack(&mut self, position: u64, ack_set: &[i64]) {
        if self.is_acked(position) {
            return;
        }
        let left = match self.ack_sets.remove(&position) {
            Some(before) => before.iter().zip(ack_set).map(|(before, now)| before & now).collect(),
            None => ack_set.to_vec(),
        };
        if left.iter().any(|word| *word != 0) {
            self.ack_sets.insert(position, left);
        } else {
            self.acked.insert(position);
            self.raise_floor();
        }
    }

    pub(super) fn ack_up_to(&mut self, position: u64, ack_set: &[i64]) {
        if position > self.floor {
            self.floor = position;
            self.acked = self.acked.split_off(&position);
            self.ack_sets = self.ack_sets.split_off(&position);
            self.raise_floor();
        }
        self.ack(position, ack_set);
    }

    fn raise_floor(&mut self) {
        while self.acked.remove(&self.floor) {
            self.floor += 1;
        }
    }

    /// A real broker keeps partial acks only in memory.
    pub(super) fn forget_partial_acks(&mut self) {
        self.ack_sets.clear();
    }
}
