//! What an ack covers, and what the next consumer gets.

use pulsix::{ErrorKind, SubscriptionType};

use super::{filled, from_start, range};
use crate::Server;
use crate::support::consuming::*;
use crate::support::{eventually_some, soon};

contract_tests! {
    everywhere: [
        an_ack_within_a_batch_covers_only_its_own_message,
        a_cumulative_ack_covers_what_came_before_and_no_more,
        a_cumulative_ack_is_refused_on_a_shared_subscription,
        dropping_a_consumer_sends_its_acks_and_keeps_the_subscription,
        unsubscribing_deletes_the_position,
        a_terminated_message_does_not_come_again,
    ],
}

async fn an_ack_within_a_batch_covers_only_its_own_message(server: Server) {
    for kind in [SubscriptionType::Exclusive, SubscriptionType::Failover] {
        let (client, topic) = filled(&server, 10).await;
        let subscribe = || from_start(&client, &topic).subscription_type(kind).subscribe();
        let consumer = subscribe().await.unwrap();
        assert_eq!(consume(&consumer, 3).await, [0, 1, 2]);
        consumer.close().await.unwrap();
        assert_eq!(consume(&subscribe().await.unwrap(), 7).await, range(3..10), "{kind:?}");
    }
}

async fn a_cumulative_ack_covers_what_came_before_and_no_more(server: Server) {
    let (client, topic) = filled(&server, 10).await;
    store_numbers(&client, &topic, 10..20).await;
    let consumer = from_start(&client, &topic).subscribe().await.unwrap();
    receive(&consumer, 15).await[14].ack_cumulative().await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(consume(&from_start(&client, &topic).subscribe().await.unwrap(), 5).await, range(15..20));
}

async fn a_cumulative_ack_is_refused_on_a_shared_subscription(server: Server) {
    let (client, topic) = filled(&server, 1).await;
    let consumer = from_start(&client, &topic).subscription_type(SubscriptionType::Shared).subscribe().await.unwrap();
    assert_eq!(soon(consumer.recv()).await.unwrap().ack_cumulative().await.unwrap_err().kind(), ErrorKind::Invalid);
}

async fn dropping_a_consumer_sends_its_acks_and_keeps_the_subscription(server: Server) {
    let (client, topic) = filled(&server, 10).await;
    consume(&from_start(&client, &topic).subscribe().await.unwrap(), 5).await;
    let next = eventually_some("the place is free", async || from_start(&client, &topic).subscribe().await.ok()).await;
    assert_eq!(consume(&next, 5).await, range(5..10));
}

async fn unsubscribing_deletes_the_position(server: Server) {
    let (client, topic) = filled(&server, 4).await;
    let consumer = from_start(&client, &topic).subscribe().await.unwrap();
    consume(&consumer, 4).await;
    consumer.unsubscribe().await.unwrap();
    let anew = from_start(&client, &topic).subscribe().await.unwrap();
    assert_eq!(consume(&anew, 4).await, range(0..4));
    anew.close().await.unwrap();
    assert_eq!(anew.unsubscribe().await.unwrap_err().kind(), ErrorKind::Closed);
}

async fn a_terminated_message_does_not_come_again(server: Server) {
    let (client, topic) = filled(&server, 2).await;
    let consumer = from_start(&client, &topic).subscribe().await.unwrap();
    soon(consumer.recv()).await.unwrap().terminate().await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(consume(&from_start(&client, &topic).subscribe().await.unwrap(), 1).await, [1]);
}
