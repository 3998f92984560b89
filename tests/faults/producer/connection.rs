//! Keep-alive, lookups, and creating a producer again.

use pulsix::ErrorKind;
use pulsix::testing::ErrorCode;

use super::*;
use crate::support::free_port;

#[tokio::test]
async fn a_connection_that_answers_nothing_is_given_up_even_if_it_pings() {
    for ping_interval in [ms(20), NEVER] {
        let setup = Setup::with(|broker| broker.ping_interval(ping_interval), |client| client.keep_alive(SHORT)).await;
        let producer = setup.producer().create().await.unwrap();
        let deaf = setup.broker.producers(TOPIC)[0].connection;
        setup.broker.on_any().when(move |command| command.connection == deaf).always().swallow();
        soon(producer.send("0")).await.unwrap();
        assert!(producer.stats().reconnects() > 0);
    }
}

#[tokio::test]
async fn a_broker_that_stops_reading_but_pings_keeps_its_connection() {
    let keep_alive = Duration::from_secs(1);
    let broker = |broker: BrokerBuilder| broker.ping_interval(ms(20)).receive_buffer(16 << 10);
    let setup = Setup::with(broker, |client| client.keep_alive(keep_alive)).await;
    let producer = setup.producer().create().await.unwrap();
    setup.broker.stop_reading_sends();
    let receipts = fill(&producer, &[0; 64 << 10]);
    tokio::time::sleep(3 * keep_alive).await;

    setup.broker.resume_reading();
    assert_all(Outcome::Stored, receipts).await;
    assert_eq!(producer.stats().reconnects(), 0);
}

#[tokio::test]
async fn a_redirect_loop_is_capped_and_tried_again_with_the_flag_echoed() {
    let setup = Setup::start().await;
    let other = Broker::builder().command_log(1000).start().await.unwrap();
    setup.broker.on(CommandKind::Lookup).always().redirect(other.url());
    other.on(CommandKind::Lookup).times(25).redirect(setup.broker.url());

    let producer = soon(setup.producer().create()).await.unwrap();
    soon(producer.send("0")).await.unwrap();
    assert_eq!(other.message_count(TOPIC), 1);
    assert!(other.commands().iter().all(|command| command.kind != CommandKind::Lookup || command.is_authoritative));
    assert_eq!(setup.commands(CommandKind::Lookup).iter().filter(|lookup| !lookup.is_authoritative).count(), 3);
}

#[tokio::test]
async fn a_connection_that_is_never_ready_is_retired() {
    let setup = Setup::start().await;
    let first = setup.broker.connections()[0].id;
    let never_ready = setup.broker.on(CommandKind::Lookup).when(move |lookup| lookup.connection == first);
    never_ready.always().fail(ErrorCode::ServiceNotReady);
    soon(setup.producer().create()).await.unwrap();
    setup.until(|broker| broker.connections().iter().all(|connection| connection.id != first)).await;
}

#[tokio::test]
async fn a_creation_that_timed_out_is_closed_before_it_is_tried_again() {
    let setup = Setup::with(|broker| broker, |client| client.operation_timeout(Duration::from_secs(3))).await;
    let producer = setup.producer().name("only").create().await.unwrap();
    setup.broker.on(CommandKind::Producer).swallow_answer();
    setup.broker.unload(TOPIC).unwrap();
    soon(producer.send("0")).await.unwrap();

    let kinds = setup.broker.commands().into_iter().map(|command| command.kind);
    let kinds: Vec<_> =
        kinds.filter(|kind| matches!(kind, CommandKind::Producer | CommandKind::CloseProducer)).collect();
    assert_eq!(
        kinds,
        [CommandKind::Producer, CommandKind::Producer, CommandKind::CloseProducer, CommandKind::Producer]
    );
}

#[tokio::test]
async fn a_creation_that_is_never_ready_times_out_with_the_cause() {
    for kind in [CommandKind::PartitionMetadata, CommandKind::Producer] {
        let setup = Setup::with(|broker| broker, |client| client.operation_timeout(Duration::from_secs(2))).await;
        setup.broker.on(kind).always().fail(ErrorCode::TooManyRequests);
        let error = soon(setup.producer().create()).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Timeout && error.to_string().contains("TooManyRequests"), "{error}");
    }
}

#[tokio::test]
async fn a_refusal_fails_a_first_creation_but_is_retried_on_reconnect() {
    let setup = Setup::with_broker(|broker| broker.partitions(3)).await;
    setup.broker.on(CommandKind::Producer).skip(2).fail(ErrorCode::Authorization);
    assert_eq!(soon(setup.producer().create()).await.unwrap_err().kind(), ErrorKind::Authorization);
    setup.until(|broker| broker.producers(TOPIC).is_empty()).await;

    let producer = setup.producer().create().await.unwrap();
    setup.broker.on(CommandKind::Producer).times(6).fail(ErrorCode::Authorization);
    setup.broker.unload(TOPIC).unwrap();
    soon(producer.send("0")).await.unwrap();
}

#[tokio::test]
async fn the_next_host_of_the_url_takes_over() {
    let (first, second) = (Broker::start().await.unwrap(), Broker::start().await.unwrap());
    let dead = format!("127.0.0.1:{}", free_port());
    let url = format!("pulsar://{dead},{},{}", first.address(), second.address());
    let producer = Client::connect(url).await.unwrap().producer(TOPIC).create().await.unwrap();
    soon(producer.send("0")).await.unwrap();
    drop(first);
    soon(producer.send("1")).await.unwrap();
    assert_eq!(second.message_count(TOPIC), 1);

    let error = soon(Client::connect(format!("pulsar://{dead}"))).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Connection && error.to_string().contains(&dead), "{error}");
}
