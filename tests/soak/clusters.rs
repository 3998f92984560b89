//! The two clusters, and what is done to them.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{NatsCluster, NatsVersion, Process, PulsarAdmin, eventually, free_ports, signal};

const PARTITIONS: u32 = 4;

/// Shorter than a Pulsar broker's ZooKeeper session, and longer than two of the client's keep-alive intervals.
const FREEZE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    /// The topic moves, in an orderly way.
    Unload,
    Freeze,
    Kill,
}

pub trait Cluster {
    fn url(&self) -> String;

    /// A partitioned topic that deduplicates and keeps its messages.
    fn topic(&self) -> String;

    /// Strikes the server that has the topic, or its first partition, and returns when that runs again.
    async fn suffer(&mut self, fault: Fault);
}

pub struct PulsarPair {
    script: Process,
    port: u16,
    starts: usize,
}

impl PulsarPair {
    pub async fn start() -> Self {
        let port = free_ports(6);
        let script = Process::spawn("pulsar-pair", &[port.to_string(), "brokerDeduplicationEnabled=true".into()], &[]);
        let mut pair = Self { script, port, starts: 0 };
        pair.await_start().await;
        let retention = json!({"retentionTimeInMinutes": -1, "retentionSizeInMB": -1});
        pair.admin().call("POST", "namespaces/public/default/retention", retention).await;
        pair.admin().create_partitioned_topic(&pair.topic(), PARTITIONS).await;
        pair
    }

    async fn await_start(&mut self) {
        self.starts += 1;
        let (log, starts) = (self.script.folder().join("log"), self.starts);
        let is_ready =
            async || std::fs::read_to_string(&log).unwrap().lines().filter(|line| *line == "ready").count() >= starts;
        self.script.wait_until(is_ready).await;
    }

    fn admin(&self) -> PulsarAdmin {
        PulsarAdmin::new(format!("http://127.0.0.1:{}", self.port + 1))
    }

    fn pid_of(&self, name: &str) -> Option<u32> {
        std::fs::read_to_string(self.script.folder().join(format!("{name}.pid"))).ok()?.trim().parse().ok()
    }

    async fn owner(&self) -> u32 {
        let path = "persistent/public/default/soak-partition-0/stats";
        let owner = crate::support::eventually_some("the topic has an owner", async || {
            Some(self.admin().try_call("GET", path, Value::Null).await.ok()?["ownerBroker"].as_str()?.to_owned())
        });
        let is_first = owner.await.ends_with(&format!(":{}", self.port + 1));
        self.pid_of(if is_first { "broker-1" } else { "broker-2" }).unwrap()
    }
}

impl Cluster for PulsarPair {
    fn url(&self) -> String {
        format!("pulsar://127.0.0.1:{},127.0.0.1:{}", self.port, self.port + 2)
    }

    fn topic(&self) -> String {
        "soak".into()
    }

    async fn suffer(&mut self, fault: Fault) {
        let owner = self.owner().await;
        match fault {
            Fault::Unload => {
                let unload = async || {
                    self.admin().try_call("PUT", "namespaces/public/default/unload", Value::Null).await.is_ok()
                };
                eventually("the namespace is unloaded", unload).await;
            }
            Fault::Freeze => {
                signal(owner, "STOP");
                tokio::time::sleep(FREEZE).await;
                signal(owner, "CONT");
            }
            Fault::Kill => {
                signal(owner, "KILL");
                tokio::time::sleep(FREEZE).await;
                self.script.signal("USR1");
                self.await_start().await;
            }
        }
    }
}

impl Drop for PulsarPair {
    /// Killing the script, which follows, would leave these behind.
    fn drop(&mut self) {
        let pids = ["broker-1", "broker-2", "setup", "bookie", "zookeeper"].map(|name| self.pid_of(name));
        let pids = pids.into_iter().flatten().map(|pid| pid.to_string());
        let _ =
            std::process::Command::new("sh").args(["-c", "kill -s KILL \"$@\" 2>/dev/null", "sh"]).args(pids).status();
    }
}

pub struct NatsNodes(NatsCluster);

impl NatsNodes {
    pub async fn start() -> Self {
        let nodes = Self(NatsCluster::start(NatsVersion::Current).await);
        let subjects: Vec<_> = (0..PARTITIONS).map(|partition| format!("soak.{partition}")).collect();
        nodes.0.admin().create_stream("soak", json!({"subjects": subjects, "num_replicas": 3})).await;
        nodes
    }
}

impl Cluster for NatsNodes {
    fn url(&self) -> String {
        self.0.url()
    }

    fn topic(&self) -> String {
        "soak".into()
    }

    async fn suffer(&mut self, fault: Fault) {
        let (leader, admin) = (self.0.leader_of("soak").await, self.0.admin());
        let leader = &mut self.0.nodes[leader];
        match fault {
            Fault::Unload => {
                let step_down = async || admin.try_call("STREAM.LEADER.STEPDOWN.soak", &json!({})).await.is_ok();
                eventually("the leader steps down", step_down).await;
            }
            Fault::Freeze => {
                leader.freeze();
                tokio::time::sleep(FREEZE).await;
                leader.thaw();
            }
            Fault::Kill => {
                leader.kill();
                tokio::time::sleep(FREEZE).await;
                leader.restart().await;
            }
        }
    }
}
