//! Tests a piece of a service against a broker that misbehaves. In your crate, each check is a `#[tokio::test]`.
//!
//! ```text
//! cargo run --example faults --features testing
//! ```

use std::time::Duration;

use pulsix::testing::{Broker, CommandKind, ErrorCode};
use pulsix::{BoxError, Client, Outcome, Producer};

const PATIENCE: Duration = Duration::from_secs(60);

/// The code under test. It tries again only when that cannot charge the customer twice.
async fn charge(producer: &Producer, order: &'static str) -> Outcome {
    for _ in 0..3 {
        match producer.send(order).await {
            Ok(_) => return Outcome::Stored,
            Err(error) if error.outcome() == Outcome::NotStored => {}
            Err(error) => return error.outcome(),
        }
    }
    Outcome::NotStored
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    a_refused_charge_is_tried_again().await?;
    println!("a refused charge is tried again");
    an_unconfirmed_charge_is_not_repeated().await?;
    println!("an unconfirmed charge is not repeated");
    Ok(())
}

async fn a_refused_charge_is_tried_again() -> Result<(), BoxError> {
    let broker = Broker::start().await?;
    let client = Client::connect(broker.url()).await?;
    let producer = client.producer("charges").create().await?;

    let refusal = broker.on(CommandKind::Send).times(2).fail(ErrorCode::NotAllowed);

    assert_eq!(charge(&producer, "order-7").await, Outcome::Stored);
    assert_eq!((refusal.hits(), broker.message_count("charges")), (2, 1));
    Ok(())
}

async fn an_unconfirmed_charge_is_not_repeated() -> Result<(), BoxError> {
    let broker = Broker::start().await?;
    let client = Client::connect(broker.url()).await?;
    let producer = client.producer("charges").send_timeout(Duration::from_secs(1)).create().await?;

    broker.withhold_receipts();

    assert_eq!(charge(&producer, "order-7").await, Outcome::MaybeStored);
    broker.wait_until(PATIENCE, |broker| broker.message_count("charges") == 1).await?;
    Ok(())
}
