//! Counts of allocations, threads and sockets. They are those of the whole process, so this binary has one test, and
//! its broker runs in another process.

#![cfg(target_os = "linux")]

#[path = "support/mod.rs"]
mod support;

use std::alloc::System;
use std::process::Stdio;
use std::time::Duration;

use pulsix::{Batching, Client, Message, Position, SubscriptionType};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use support::{Usage, eventually, eventually_some};
use tokio::io::{AsyncBufReadExt, BufReader};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MESSAGES: usize = 100_000;

#[tokio::test]
async fn messages_allocate_nothing_and_clients_leave_nothing_behind() {
    let mut broker = tokio::process::Command::new(env!("CARGO_BIN_EXE_pulsix"));
    let mut broker = broker.args(["broker", "--port", "0"]).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let url = BufReader::new(broker.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();

    let idle = Usage::now();
    let (per_send, per_delivery) = allocations_per_message(&url).await;
    println!("{per_send} allocations for each send, and {per_delivery} for each delivery and its ack");
    assert!(per_send < 0.03 && per_delivery < 0.03, "{per_send}, {per_delivery}");

    let after_few = churn(&url, 20, idle).await;
    let after_many = churn(&url, 1000, idle).await;
    assert!(after_many < after_few + 50_000, "the heap grew from {after_few} to {after_many} bytes");
}

async fn allocations_per_message(url: &str) -> (f64, f64) {
    let per_message = |region: &Region<'_, System>| {
        (region.change().allocations + region.change().reallocations) as f64 / MESSAGES as f64
    };
    let client = Client::connect(url).await.unwrap();
    // Full batches, however slow the machine is.
    let producer = client.producer("counted").batch_delay(Duration::MAX).send_when_idle(false).create().await.unwrap();
    let sending = Region::new(ALLOCATOR);
    for _ in 0..MESSAGES {
        producer.enqueue(Message::new(&[0; 100][..]).key("customer-7")).await.unwrap();
    }
    producer.flush().await.unwrap();
    let per_send = per_message(&sending);

    let consumer = client.consumer("counted", "counter").subscription_type(SubscriptionType::Shared);
    let consumer = consumer.start_at(Position::Earliest).subscribe().await.unwrap();
    let receiving = Region::new(ALLOCATOR);
    for _ in 0..MESSAGES {
        let delivery = consumer.recv().await.unwrap();
        assert_eq!(delivery.payload().len(), 100);
        delivery.ack().await.unwrap();
    }
    consumer.close().await.unwrap();
    (per_send, per_message(&receiving))
}

/// Creates and drops that many clients, each with a send in flight, and gives the size of the heap once they are gone.
async fn churn(url: &str, clients: usize, idle: Usage) -> usize {
    for batching in [Batching::Mixed, Batching::Off].into_iter().cycle().take(clients) {
        let builder = Client::connect(url).await.unwrap().producer("churn").name("same").batching(batching);
        let producer = eventually_some("the name is free again", async || builder.clone().create().await.ok()).await;
        let receipt = producer.enqueue("x").await.unwrap();
        drop((builder, producer));
        receipt.await.unwrap();
    }
    let is_idle = async || Usage::now().threads <= idle.threads && Usage::now().sockets <= idle.sockets;
    eventually("the clients' threads and sockets are gone", is_idle).await;
    ALLOCATOR.stats().bytes_allocated - ALLOCATOR.stats().bytes_deallocated
}
