//! The example of `docs/testing.md`.

use std::time::Duration;

use pulsix::testing::Broker;
use pulsix::{Client, Outcome};

use crate::support::PATIENCE;

#[tokio::test]
async fn a_send_to_a_stalled_broker_ends_as_maybe_stored() -> Result<(), pulsix::BoxError> {
    let broker = Broker::start().await?;
    let client = Client::connect(broker.url()).await?;
    let producer = client.producer("orders").send_timeout(Duration::from_secs(2)).create().await?;

    broker.withhold_receipts();
    let error = producer.send("paid").await.unwrap_err();

    assert_eq!(error.outcome(), Outcome::MaybeStored);
    broker.wait_until(PATIENCE, |broker| broker.message_count("orders") == 1).await?;
    assert_eq!(broker.messages("orders")[0].payload, "paid");
    Ok(())
}
