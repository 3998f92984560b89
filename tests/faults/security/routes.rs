//! Reaching brokers through a proxy, and by listener name.

use pulsix::Client;
use pulsix::testing::CommandKind;

use super::kit::Gateway;
use super::{broker, working_producer};

#[tokio::test]
async fn a_proxy_is_told_which_broker_each_connection_is_for() {
    let (first, second, owner) = (broker().await, broker().await, broker().await);
    first.on(CommandKind::Lookup).always().redirect(second.url());
    second.on(CommandKind::Lookup).always().assign(owner.url());
    let proxy = Gateway::start(first.url(), None).await;
    proxy.route(second.url(), second.url());
    proxy.route(owner.url(), owner.url());

    let _open = working_producer(Client::builder(proxy.url())).await;
    assert!(proxy.was_asked_for(second.url()) && proxy.was_asked_for(owner.url()));
    assert_eq!((owner.message_count("orders"), owner.stats().connections_accepted), (1, 1));
}

#[tokio::test]
async fn the_listener_name_goes_with_every_hop_of_a_lookup() {
    let broker = broker().await;
    broker.on(CommandKind::Lookup).redirect(broker.url());
    working_producer(Client::builder(broker.url()).pulsar(|o| o.listener_name("outside"))).await;
    let lookups = broker.commands().into_iter().filter(|command| command.kind == CommandKind::Lookup);
    assert_eq!(lookups.map(|lookup| lookup.listener_name.unwrap()).collect::<Vec<_>>(), ["outside"; 2]);
}
