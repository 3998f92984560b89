//! The helpers of `tests/support` do to real servers what other tests rely on.

use serde_json::json;

use crate::support::{self, Direction, NatsCluster, NatsVersion, Official, PrivateNats, Proxy, unique};

#[tokio::test]
#[ignore = "needs a real Pulsar and the official clients: tests/servers/run"]
async fn official_clients_read_each_other() {
    let (url, admin) = (support::pulsar_url(), support::pulsar_admin());
    let namespace = admin.create_deduplicating_namespace().await;
    let records = [
        json!({"key": "k", "value": "žluť", "properties": {"a": "b"}, "event_time": 7}),
        json!({"key": "k", "value_base64": "/wA="}),
    ];
    for (writer, reader) in [(Official::Python, Official::Java), (Official::Java, Official::Python)] {
        let topic = format!("persistent://{namespace}/{writer:?}");
        admin.create_partitioned_topic(&topic, 3).await;
        let receipts = writer.produce(&url, &topic, &["--compression", "zstd"], &records).await;
        admin.unload(&topic).await;

        let read = reader.consume(&url, &topic, &["--count", "2"]).await;
        assert_eq!(read.len(), 2);
        for ((sent, receipt), read) in records.iter().zip(&receipts).zip(&read) {
            assert_eq!(read["partition"], receipt["partition"]);
            for (field, value) in sent.as_object().unwrap() {
                assert_eq!(&read[field], value, "{field} from {writer:?}");
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs nats-server: tests/servers/run"]
async fn private_server_keeps_its_streams_across_a_restart() {
    let mut nats = PrivateNats::start(NatsVersion::Old, &[]).await;
    let (admin, topic) = (nats.admin(), unique("kept"));
    admin.create_partitioned_topic(&topic, 1).await;
    admin.grow_partitions(&topic, 2).await;

    nats.freeze();
    nats.kill();
    assert!(admin.connect().await.is_err());
    nats.restart().await;

    let subjects = json!([format!("{topic}.0"), format!("{topic}.1")]);
    assert_eq!(admin.stream_info(&topic).await["config"]["subjects"], subjects);
}

#[tokio::test]
#[ignore = "needs nats-server: tests/servers/run"]
async fn cluster_elects_another_leader_when_one_is_killed() {
    let mut cluster = NatsCluster::start(NatsVersion::Current).await;
    cluster.admin().create_stream("orders", json!({"num_replicas": 3})).await;
    let leader = cluster.leader_of("orders").await;
    cluster.nodes[leader].kill();
    support::eventually("another node leads", async || cluster.leader_of("orders").await != leader).await;
}

#[tokio::test]
#[ignore = "needs nats-server: tests/servers/run"]
async fn proxy_rewrites_and_refuses() {
    let (proxy, topic) = (Proxy::start(&support::nats_url()).await, unique("proxied"));
    let admin = support::NatsAdmin::new(proxy.url());
    admin.create_topic(&topic).await;

    proxy.intercept(|direction, bytes| {
        if direction == Direction::ToClient {
            *bytes = String::from_utf8_lossy(bytes).replace("\"file\"", "\"tape\"").into_bytes();
        }
    });
    assert_eq!(admin.stream_info(&topic).await["config"]["storage"], "tape");

    proxy.refuse(true);
    assert!(admin.connect().await.is_err());
    assert_eq!(proxy.accepted(), 2);
}
