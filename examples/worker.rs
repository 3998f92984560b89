//! A worker service: eight jobs at a time, retries with backoff, dead letters, and a graceful stop.
//!
//! ```text
//! seq 1000 | pulsix produce pulsar://localhost:6650 jobs
//! cargo run --example worker -- pulsar://localhost:6650 jobs
//! ```
//!
//! A job is a number. Every hundredth fails once, and anything that is not a number fails until it is dead-lettered.

use std::time::Duration;

use pulsix::{BackendKind, BoxError, Client, DeadLetters, Delivery, Position, SubscriptionType};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, topic] = arguments.as_slice() else { return Err("usage: worker URL TOPIC".into()) };
    let stop_requested = stop_requested()?;

    let client = Client::builder(url).reconnect_backoff(Duration::from_millis(100), Duration::from_secs(5));
    let client = client.connect().await?;
    let mut consumer = client
        .consumer(topic, "workers")
        .subscription_type(SubscriptionType::Shared)
        .start_at(Position::Earliest)
        .nack_backoff(Duration::from_millis(500), Duration::from_secs(60))
        .dead_letters(DeadLetters::after(2))
        .on_error(|error| eprintln!("warning: {error}"));
    if client.backend() == BackendKind::Pulsar {
        // Keeps a job's count of attempts across restarts. JetStream does that by itself.
        consumer = consumer.pulsar(|options| options.retry_topic(true));
    }

    let running = consumer.subscribe().await?.handle(8, work);
    tokio::select! {
        () = stop_requested => {}
        ended = running.finished() => ended?,
    }
    // Jobs in hand are finished and acked. Those that were only fetched go to the next worker.
    running.stop().await?;
    Ok(client.close().await?)
}

/// A job is acked only after this returns `Ok`, so a crash can repeat one but cannot lose one.
async fn work(job: Delivery) -> Result<(), BoxError> {
    let number: u64 = str::from_utf8(job.payload())?.parse()?;
    if number.is_multiple_of(100) && job.redeliveries() == 0 {
        return Err("a passing failure".into());
    }
    tokio::time::sleep(Duration::from_millis(2)).await;
    println!("done {number}");
    Ok(())
}

#[cfg(unix)]
fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
