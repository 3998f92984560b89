//! Shares twelve shards among the hosts that are present, with no coordinator.
//!
//! ```text
//! cargo run --example share_work -- nats://127.0.0.1:4222 checkout
//! ```
//!
//! Run it in several terminals, then stop some with Ctrl-C or `kill -9`, and watch the shards move.
//!
//! Hosts learn of a change at slightly different times, so a shard can briefly have two owners or none. Work that must
//! never be done twice needs a lock as well, such as an exclusive subscription for each shard.

use std::time::Duration;

use pulsix::cluster::{Cluster, Host};
use pulsix::{BoxError, Client};

const SHARDS: u64 = 12;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, name] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: share_work URL CLUSTER".into());
    };
    let client = Client::connect(url).await?;
    let cluster = client.cluster(name).lease(Duration::from_secs(3)).join().await?;

    tokio::select! {
        biased;
        interrupted = tokio::signal::ctrl_c() => interrupted?,
        failed = work(&cluster) => failed?,
    }
    // The goodbye hands this host's shards over at once, instead of after its lease.
    Ok(client.close().await?)
}

async fn work(cluster: &Cluster) -> Result<(), BoxError> {
    let joins = cluster.anchor("/shards/joins").on_join()?;
    let leaves = cluster.anchor("/shards/leaves").on_leave()?;
    let mut shown = String::new();
    loop {
        // An event says that it is time to look. The list says who is there.
        tokio::select! {
            host = joins.consume() => drop(host.ok_or_else(|| why_ended(joins.error()))?),
            host = leaves.consume() => drop(host.ok_or_else(|| why_ended(leaves.error()))?),
            () = tokio::time::sleep(Duration::from_millis(250)) => {}
        }
        // A host that is cut off lets go, since the others are about to take its shards.
        let hosts = if cluster.health().is_ok() { cluster.hosts() } else { Vec::new() };
        let mine: Vec<_> = (0..SHARDS).filter(|&shard| owner(shard, &hosts) == cluster.this_host()).collect();
        let state = format!("{} hosts; my shards: {mine:?}", hosts.len());
        if state != shown {
            println!("{state}");
            shown = state;
        }
    }
}

/// Rendezvous hashing: the host with the highest score wins, so a change moves only the shards that it has to.
fn owner(shard: u64, hosts: &[Host]) -> Option<&Host> {
    // Every host must get the same scores, which the standard library's hashers do not promise across releases.
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    hosts.iter().max_by_key(|host| host.path().bytes().fold(shard, mix))
}

fn why_ended(error: Option<pulsix::Error>) -> BoxError {
    error.map_or_else(|| "the cluster was closed".into(), Into::into)
}
