//! What the process holds between faults, which must not grow.
//!
//! Memory is the bytes that are allocated and not yet freed. The resident size would also count what the allocator keeps.

use std::alloc::System;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::support::Usage;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// What queues and socket buffers may keep of the size that they reached in an outage.
const BUFFERS: usize = 2 << 20;

/// The most that the heap may gain from the first third of the rounds to the last, however long the run is.
const DRIFT: usize = 256 << 10;

#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    threads: usize,
    sockets: usize,
    heap_bytes: usize,
}

impl Footprint {
    /// The least of each within three seconds, which leaves out the messages and requests that are under way.
    pub async fn at_rest() -> Self {
        let mut least = Self::now();
        for _ in 0..60 {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let now = Self::now();
            least.threads = least.threads.min(now.threads);
            least.sockets = least.sockets.min(now.sockets);
            least.heap_bytes = least.heap_bytes.min(now.heap_bytes);
        }
        least
    }

    fn now() -> Self {
        let (Usage { threads, sockets }, heap) = (Usage::now(), ALLOCATOR.stats());
        Self { threads, sockets, heap_bytes: heap.bytes_allocated - heap.bytes_deallocated }
    }
}

/// `before` is from before the first fault, and `rounds` has one from after each round.
pub fn assert_flat(before: Footprint, rounds: &[Footprint]) {
    for round in rounds {
        // The admin calls borrow threads, and connections come and go with the owners of the partitions.
        let is_level = round.threads <= before.threads + 2
            && round.sockets <= before.sockets + 8
            && round.heap_bytes <= before.heap_bytes + BUFFERS;
        assert!(is_level, "the process grew from {before:?} to {round:?}");
    }
    let third = rounds.len().div_ceil(3);
    let (early, late) = (median_heap(&rounds[..third]), median_heap(&rounds[rounds.len() - third..]));
    assert!(late <= early + DRIFT, "the heap drifted from {early} to {late} bytes");
}

fn median_heap(rounds: &[Footprint]) -> usize {
    let mut sizes: Vec<_> = rounds.iter().map(|round| round.heap_bytes).collect();
    sizes.sort_unstable();
    sizes[sizes.len() / 2]
}
