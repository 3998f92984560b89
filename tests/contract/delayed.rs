//! Delayed delivery, on a topic that needs no setting for it.

use std::time::{Duration, SystemTime};

use pulsix::{Message, SubscriptionType};

use crate::Server;
use crate::support::soon;

contract_tests! {
    everywhere: [],
    pulsar: [a_delayed_message_waits_for_its_time],
}

async fn a_delayed_message_waits_for_its_time(server: Server) {
    let (client, topic) = (server.client().await, server.topic().await);
    let consumer = client.consumer(&topic, "s").subscription_type(SubscriptionType::Shared).subscribe().await.unwrap();
    let producer = client.producer(&topic).create().await.unwrap();
    let due = SystemTime::now() + Duration::from_secs(4);
    producer.send(Message::new("later").deliver_at(due)).await.unwrap();
    assert_eq!(soon(consumer.recv()).await.unwrap().payload(), b"later");
    // The broker may be early by its tick, which is a second.
    assert!(SystemTime::now() + Duration::from_millis(1500) >= due);
}
