//! Pulls messages in batches, as a job that writes them to a database would.
//!
//! ```text
//! seq 250 | pulsix produce pulsar://localhost:6650 rows
//! cargo run --example fetch -- pulsar://localhost:6650 rows
//! ```

use std::time::Duration;

use pulsix::{BoxError, Client, ErrorKind, Position, PullConsumer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: fetch URL TOPIC".into());
    };
    let client = Client::connect(url).await?;
    let pull = client.consumer(topic, "batches").start_at(Position::Earliest).pull().subscribe().await?;

    tokio::select! {
        biased;
        interrupted = tokio::signal::ctrl_c() => interrupted?,
        failed = print_batches(&pull) => failed?,
    }
    // This sends the last acks. What is not acked goes to the next run.
    Ok(client.close().await?)
}

async fn print_batches(pull: &PullConsumer) -> pulsix::Result<()> {
    loop {
        // It returns at once with 100, or after a second with fewer.
        let batch = match pull.fetch(100, Duration::from_secs(1)).await {
            Err(error) if error.kind() == ErrorKind::Timeout => continue,
            fetched => fetched?,
        };
        let rows: Vec<_> = batch.iter().map(|delivery| String::from_utf8_lossy(delivery.payload())).collect();
        println!("{}", rows.join(" "));
        for delivery in &batch {
            delivery.ack().await?;
        }
    }
}
