//! Steady traffic on two Pulsar brokers and on three NATS nodes while they are killed, frozen and unloaded, and then an
//! audit of every outcome against what is stored.
//!
//! Each kind of fault strikes once, and `PULSIX_SOAK_MINUTES` keeps them coming for that long.

#[path = "../support/mod.rs"]
mod support;

mod clusters;
mod footprint;
mod traffic;

use std::time::{Duration, Instant};

use clusters::{Cluster, Fault, NatsNodes, PulsarPair};
use footprint::Footprint;
use traffic::Traffic;

/// Long enough for the faults of a short run on a slow machine, and for the last round of a long one.
const OVERTIME: Duration = Duration::from_secs(900);

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "starts real servers: tests/servers/run"]
async fn nothing_is_lost_repeated_reordered_or_stuck() {
    let minutes: u64 = std::env::var("PULSIX_SOAK_MINUTES").map_or(0, |minutes| minutes.parse().unwrap());
    let length = Duration::from_secs(minutes * 60);
    let (mut pulsar, mut nats) = tokio::join!(PulsarPair::start(), NatsNodes::start());
    let on_pulsar = Traffic::start(&pulsar, length + OVERTIME).await;
    let on_nats = Traffic::start(&nats, length + OVERTIME).await;

    tokio::join!(on_pulsar.recovers(), on_nats.recovers());
    let before = Footprint::at_rest().await;
    println!("    0 s: {before:?}");

    let start = Instant::now();
    let mut rounds = Vec::new();
    loop {
        for fault in [Fault::Unload, Fault::Freeze, Fault::Kill] {
            tokio::join!(pulsar.suffer(fault), nats.suffer(fault));
            tokio::join!(on_pulsar.recovers(), on_nats.recovers());
        }
        let footprint = Footprint::at_rest().await;
        println!("{:>5} s: {footprint:?}", start.elapsed().as_secs());
        rounds.push(footprint);
        if start.elapsed() >= length {
            break;
        }
    }

    tokio::join!(on_pulsar.audit(), on_nats.audit());
    footprint::assert_flat(before, &rounds);
}
