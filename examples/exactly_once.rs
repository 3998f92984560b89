//! Copies one topic to another in upper case, with each message in the output exactly once however often it is killed.
//!
//! ```text
//! cargo run --example exactly_once -- pulsar://127.0.0.1:6650 words shouts
//! ```
//!
//! The broker needs `transactionCoordinatorEnabled=true`. Turn on deduplication for the output's namespace too, so that
//! a send that is repeated after a reconnect is stored once.

use std::time::Duration;

use pulsix::{BoxError, Client, Delivery, Message, Position, Producer, SubscriptionType, Transaction};

/// A commit costs a few round trips, which these messages share.
const MESSAGES_PER_TRANSACTION: usize = 32;

/// After a crash, the output's consumers wait this long for the open transaction to be aborted.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let [_, url, input, output] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: exactly_once URL INPUT OUTPUT".into());
    };
    let client = Client::connect(url).await?;
    let producer = client.producer(output).create().await?;
    let consumer = client.consumer(input.as_str(), "exactly-once").subscription_type(SubscriptionType::Shared);
    let consumer = consumer.start_at(Position::Earliest).subscribe().await?;

    loop {
        let mut deliveries = vec![consumer.recv().await?];
        while deliveries.len() < MESSAGES_PER_TRANSACTION
            && let Some(delivery) = consumer.try_recv()?
        {
            deliveries.push(delivery);
        }

        let transaction = client.transaction().timeout(TRANSACTION_TIMEOUT).begin().await?;
        for delivery in &deliveries {
            // A failure also fails the commit, which reports it.
            let _ = transform(&transaction, delivery, &producer).await;
        }
        match transaction.commit().await {
            Ok(()) => println!("committed {}", deliveries.len()),
            // Even an unknown outcome needs no care: the inputs come again only if the outputs were discarded.
            Err(error) => eprintln!("{error}"),
        }
    }
}

async fn transform(transaction: &Transaction, input: &Delivery, output: &Producer) -> pulsix::Result<()> {
    transaction.ack(input)?;
    let mut result = Message::new(input.payload().to_ascii_uppercase());
    if let Some(key) = input.key() {
        result = result.key(key);
    }
    transaction.enqueue(output, result).await?;
    Ok(())
}
