//! A push consumer that notices a silent server, and restarts from the gap when deliveries go missing.
//!
//! ```text
//! echo paid | pulsix produce pulsar://localhost:6650 orders
//! cargo run --example heartbeats -- pulsar://localhost:6650 orders
//! ```
//!
//! Freeze the server with `kill -STOP` to see the warnings. A restart can repeat messages, and skips none.

use std::time::Duration;

use pulsix::{BoxError, Client, Position};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, topic] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: heartbeats URL TOPIC".into());
    };
    let client = Client::connect(url).await?;

    // The handler is not async, so it hands the position to the loop below.
    let (restart, mut restarts) = mpsc::unbounded_channel();
    let consumer = client
        .consumer(topic, "audit")
        .start_at(Position::Earliest)
        .idle_heartbeat(Duration::from_millis(500))
        .on_error(move |error| match error.sequence_mismatch() {
            Some(mismatch) => _ = restart.send(mismatch.clone()),
            None => eprintln!("warning: {error}"),
        })
        .subscribe()
        .await?;

    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    loop {
        tokio::select! {
            biased;
            result = &mut interrupted => break result?,
            Some(mismatch) = restarts.recv() => {
                consumer.seek(mismatch.resume_from()).await?;
                println!("restarted: {} missing", mismatch.missing());
            }
            delivery = consumer.recv() => {
                let delivery = delivery?;
                println!("received {}", String::from_utf8_lossy(delivery.payload()));
                delivery.ack().await?;
            }
        }
    }
    Ok(client.close().await?)
}
