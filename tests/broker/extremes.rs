//! The largest values that a test can give the broker's settings and faults.

use std::time::Duration;

use pulsix::Client;
use pulsix::testing::{Broker, CommandKind, HookBuilder};

use crate::support::{PATIENCE, soon};

const NEVER: Duration = Duration::MAX;

#[tokio::test]
async fn the_largest_settings_and_faults_leave_the_broker_serving() {
    let builder = Broker::builder().max_unacked_messages(u64::MAX).memory_limit(usize::MAX).command_log(usize::MAX);
    let broker = builder.ping_interval(NEVER).idle_timeout(NEVER).receive_buffer(u32::MAX).start().await.unwrap();
    assert!(broker.create_topic("wide", u32::MAX).is_err());
    broker.create_topic("orders", 1).unwrap();
    assert!(broker.add_partitions("orders", u32::MAX).is_err());
    let client = Client::connect(broker.url()).await.unwrap();
    let producer = client.producer("orders").create().await.unwrap();

    broker.limit_rate(u64::MAX);
    broker.lose_deliveries("other", usize::MAX);
    broker.lose_deliveries("other", usize::MAX);
    broker.on_any().skip(u64::MAX).always().disconnect();
    broker.delay_receipts(NEVER);
    let delayed = producer.enqueue("delayed").await.unwrap();
    soon(broker.wait_until(NEVER, |broker| broker.stats().receipts_owed == 1)).await.unwrap();
    broker.delay_receipts(Duration::ZERO);
    broker.cut_connections();
    soon(delayed).await.unwrap();

    for strike in [HookBuilder::delay, HookBuilder::stall] {
        let hook = strike(broker.on(CommandKind::Send), NEVER);
        let receipt = producer.enqueue("struck").await.unwrap();
        broker.wait_until(PATIENCE, |_| hook.hits() == 1).await.unwrap();
        broker.cut_connections();
        soon(receipt).await.unwrap();
    }
}
