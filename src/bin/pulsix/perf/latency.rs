//! `perf latency`. At a rate, time counts from when a send was due, so a stall shows in every send that it delays.

use std::time::{Duration, Instant};

use pulsix::{Client, Producer};
use tokio::sync::mpsc;

use super::Args;
use super::load::{self, Messages};
use super::report::{Clock, Errors, Measured};

pub async fn measure(client: &Client, args: &Args) -> anyhow::Result<Measured> {
    let producer = load::create_producer(client, args).await?;
    let mut run = Run { producer, messages: Messages::new(args), rate: args.rate, errors: Errors::default() };
    run.send(args.warmup).await?;
    let clock = Clock::start()?;
    let latencies = run.send(args.messages).await?;
    Ok(clock.stop(run.errors, latencies)?)
}

struct Run {
    producer: Producer,
    messages: Messages,
    rate: u32,
    errors: Errors,
}

impl Run {
    async fn send(&mut self, count: usize) -> pulsix::Result<Vec<Duration>> {
        if self.rate == 0 { self.send_one_by_one(count).await } else { self.send_at_rate(count).await }
    }

    async fn send_one_by_one(&mut self, count: usize) -> pulsix::Result<Vec<Duration>> {
        let mut latencies = Vec::new();
        for _ in 0..count {
            let start = Instant::now();
            self.errors.observe(self.producer.enqueue(self.messages.next()).await?.await);
            latencies.push(start.elapsed());
        }
        Ok(latencies)
    }

    async fn send_at_rate(&mut self, count: usize) -> pulsix::Result<Vec<Duration>> {
        let Self { producer, messages, rate, errors } = self;
        let (sent, mut receipts) = mpsc::unbounded_channel();
        let send = async move {
            let mut ticks = pace(count, *rate);
            while let Some(due) = ticks.recv().await {
                let _ = sent.send((due, producer.enqueue(messages.next()).await?));
            }
            pulsix::Result::Ok(())
        };
        let collect = async {
            let mut latencies = Vec::new();
            while let Some((due, receipt)) = receipts.recv().await {
                errors.observe(receipt.await);
                latencies.push(due.elapsed());
            }
            latencies
        };
        let (sent_all, latencies) = tokio::join!(send, collect);
        sent_all.map(|()| latencies)
    }
}

/// Yields each due time when it comes. It takes a thread, because tokio's timer ticks in milliseconds.
fn pace(count: usize, rate: u32) -> mpsc::UnboundedReceiver<Instant> {
    let (tick, ticks) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let start = Instant::now();
        (0..count).try_for_each(|index| {
            let due = start + Duration::from_secs_f64(index as f64 / f64::from(rate));
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            tick.send(due)
        })
    });
    ticks
}
