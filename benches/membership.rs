//! Measures what membership costs and how soon it notices a departure.
//!
//! ```text
//! cargo bench --features cli --bench membership -- [URL] [--hosts 10,100] [--lease 5s]
//! ```
//!
//! Every host has a client of its own. Most live in this process and note when they see each leave. A few are child
//! processes, to be killed. One sits behind a proxy that counts its bytes.

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use cpu_time::ProcessTime;
use futures_util::StreamExt;
use parking_lot::Mutex;
use pulsix::Client;
use pulsix::cluster::Cluster;
use pulsix::testing::Broker;
use support::{Direction, Proxy, eventually, unique};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::sleep;

/// How many hosts are killed, and how many close.
const DEPARTURES: usize = 3;

#[derive(Parser)]
struct Args {
    /// One server; on Pulsar, a standalone broker or a proxy. By default, the embedded broker
    url: Option<String>,
    /// The sizes of cluster to measure
    #[arg(long, value_delimiter = ',', default_value = "10,100")]
    hosts: Vec<usize>,
    #[arg(long, default_value = "5s")]
    lease: humantime::Duration,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Default, Clone, Copy)]
struct Traffic {
    records_in: usize,
    bytes_in: usize,
    bytes_out: usize,
}

/// For each host that left, when each watcher saw it.
type Sightings = Arc<Mutex<HashMap<String, Vec<Instant>>>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let broker = Broker::builder().behind_proxy(true).start().await?;
    let url = args.url.as_deref().unwrap_or(broker.url());
    println!("{url}, lease {}; traffic and CPU are per host, times are median / worst", args.lease);
    println!("|Hosts|Records in /s|Bytes in /s|Bytes out /s|CPU|Clean exit|Killed|False leaves|");
    println!("|-|-|-|-|-|-|-|-|");
    for &hosts in &args.hosts {
        ensure!(hosts > 2 * DEPARTURES, "--hosts must be more than {}", 2 * DEPARTURES);
        measure(url, hosts, *args.lease).await?;
    }
    Ok(())
}

async fn measure(url: &str, hosts: usize, lease: Duration) -> Result<()> {
    let (group, proxy) = (unique("bench"), Proxy::start(url).await);
    let mut children = Vec::new();
    for _ in 0..DEPARTURES {
        children.push(ChildHost::start(url, &group, lease).await?);
    }
    let mut members = Vec::new();
    for index in 0..hosts - DEPARTURES {
        let client = Client::connect(if index == 0 { proxy.url() } else { url }).await?;
        members.push(tokio::spawn(client.cluster(&group).lease(lease).join()));
    }
    let mut members = futures_util::future::try_join_all(members).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
    eventually("all have met", async || members.iter().all(|member| member.hosts().len() == hosts)).await;
    let sightings = watch_leaves(&members)?;

    let traffic = count_traffic(&proxy);
    let (started, cpu) = (Instant::now(), ProcessTime::now());
    sleep(2 * lease).await;
    let (traffic, seconds) = (*traffic.lock(), started.elapsed().as_secs_f64());
    let cpu = 100.0 * cpu.elapsed().as_secs_f64() / seconds / members.len() as f64;
    ensure!(traffic.records_in > 0, "the server's lookup led the counted host around the proxy");

    let mut killed = Vec::new();
    for mut child in children {
        // At a random point between two of its heartbeats.
        sleep(lease.mul_f64(fastrand::f64() / 6.0)).await;
        killed.push((child.path, Instant::now()));
        child.process.kill().await?;
    }
    let killed = delays(&sightings, &killed, members.len()).await;
    let mut closed = Vec::new();
    for member in members.split_off(members.len() - DEPARTURES) {
        closed.push((member.this_host().context("a member has a host")?.to_string(), Instant::now()));
        member.close().await?;
    }
    let closed = delays(&sightings, &closed, members.len()).await;

    let false_leaves: usize = sightings.lock().values().map(Vec::len).sum();
    let [records_in, bytes_in, bytes_out] =
        [traffic.records_in, traffic.bytes_in, traffic.bytes_out].map(|count| count as f64 / seconds);
    println!("|{hosts}|{records_in:.0}|{bytes_in:.0}|{bytes_out:.0}|{cpu:.2}%|{closed}|{killed}|{false_leaves}|");
    for member in members {
        member.close().await?;
    }
    ensure!(false_leaves == 0, "a healthy host was seen to leave");
    Ok(())
}

struct ChildHost {
    process: Child,
    path: String,
    /// A closed pipe would end it.
    _output: BufReader<ChildStdout>,
}

impl ChildHost {
    async fn start(url: &str, group: &str, lease: Duration) -> Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pulsix"));
        command.args(["hosts", url, group, "--join", "--lease", &format!("{}ms", lease.as_millis())]);
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (mut output, mut line) = (BufReader::new(process.stdout.take().context("no pipe")?), String::new());
        output.read_line(&mut line).await?;
        let path = line.trim().strip_prefix("self ").context("a child did not join")?.to_owned();
        Ok(Self { process, path, _output: output })
    }
}

fn watch_leaves(members: &[Cluster]) -> Result<Sightings> {
    let sightings = Sightings::default();
    for member in members {
        let (mut leaves, sightings) = (member.anchor("/leaves").on_leave()?.events(), sightings.clone());
        tokio::spawn(async move {
            while let Some(host) = leaves.next().await {
                sightings.lock().entry(host.to_string()).or_default().push(Instant::now());
            }
        });
    }
    Ok(sightings)
}

fn count_traffic(proxy: &Proxy) -> Arc<Mutex<Traffic>> {
    const RECORD: &[u8] = b"pulsix-host 1 ";
    let traffic = Arc::new(Mutex::new(Traffic::default()));
    let counted = traffic.clone();
    proxy.intercept(move |direction, bytes| {
        let mut traffic = counted.lock();
        match direction {
            Direction::ToServer => traffic.bytes_out += bytes.len(),
            Direction::ToClient => {
                traffic.bytes_in += bytes.len();
                traffic.records_in += bytes.windows(RECORD.len()).filter(|window| *window == RECORD).count();
            }
        }
    });
    traffic
}

/// Waits until that many watchers have seen each departure, takes those sightings, and describes their delays.
async fn delays(sightings: &Sightings, departures: &[(String, Instant)], watchers: usize) -> String {
    let mut delays = Vec::new();
    for (path, departed) in departures {
        let is_seen = async || sightings.lock().get(path).is_some_and(|times| times.len() >= watchers);
        eventually("everyone has seen the leave", is_seen).await;
        delays.extend(sightings.lock().remove(path).into_iter().flatten().map(|seen| seen - *departed));
    }
    delays.sort();
    format!("{:.1?} / {:.1?}", delays[delays.len() / 2], delays[delays.len() - 1])
}
