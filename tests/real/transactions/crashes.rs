//! The example `exactly_once`, killed again and again.

use std::process::Stdio;
use std::time::{Duration, Instant};

use pulsix::{Message, SubscriptionType};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::{connect, subscribe, text};
use crate::support::{build_example, eventually, pulsar_admin, pulsar_url, soon};

const SEED: u64 = 9;
const KILLS: usize = 20;
/// More than the runs that are killed get through.
const MESSAGES: usize = 4000;
const PARTITIONS: u32 = 2;

#[tokio::test]
#[ignore = "needs a real Pulsar: tests/servers/run"]
async fn the_example_yields_each_result_once_however_it_is_killed() {
    let (example, client, admin) = (build_example("exactly_once").await, connect().await, pulsar_admin());
    let namespace = admin.create_deduplicating_namespace().await;
    let [input, output] = ["in", "out"].map(|name| format!("persistent://{namespace}/{name}"));
    admin.create_partitioned_topic(&input, PARTITIONS).await;
    admin.create_partitioned_topic(&output, PARTITIONS).await;
    // Transactions begin and end in the middle of these batches.
    let producer = client.producer(&input).batch_max_messages(75).create().await.unwrap();
    for number in 0..MESSAGES {
        producer.enqueue(Message::new(format!("word {number}")).key(number.to_string())).await.unwrap();
    }
    producer.close().await.unwrap();

    let start = || {
        let mut command = Command::new(&example);
        command.args([&pulsar_url(), &input, &output]).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
    };
    let mut random = fastrand::Rng::with_seed(SEED);
    for _ in 0..KILLS {
        let mut child = start();
        let mut commits = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut next_commit = async || soon(commits.next_line()).await.unwrap().expect("the example goes on");
        next_commit().await;
        let started = Instant::now();
        next_commit().await;
        // Somewhere within the next transaction, however fast the machine is.
        tokio::time::sleep(started.elapsed().mul_f64(random.f64()).min(Duration::from_secs(1))).await;
        child.kill().await.unwrap();
    }
    let mut last = start();
    eventually("the input is used up", async || {
        admin.partitioned_stats(&input).await["subscriptions"]["exactly-once"]["msgBacklog"] == 0
    })
    .await;
    last.kill().await.unwrap();

    // Each partition's end mark waits behind every transaction that is still open there.
    let marker = client.producer(&output).router(|message, _| message.key().unwrap().parse().unwrap());
    let (marker, consumer) =
        (marker.create().await.unwrap(), subscribe(&client, &output, SubscriptionType::Exclusive).await);
    for partition in 0..PARTITIONS {
        marker.send(Message::new("end").key(partition.to_string())).await.unwrap();
    }
    let (mut counts, mut ends) = (vec![0; MESSAGES], 0);
    while ends < PARTITIONS {
        match text(&soon(consumer.recv()).await.unwrap()).strip_prefix("WORD ") {
            Some(number) => counts[number.parse::<usize>().unwrap()] += 1,
            None => ends += 1,
        }
    }
    let wrong: Vec<_> = counts.into_iter().enumerate().filter(|&(_, count)| count != 1).collect();
    assert_eq!(wrong, [], "numbers, and how often they came");
}
