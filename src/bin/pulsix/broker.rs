//! `pulsix broker`: the embedded broker as a process of its own.

use anyhow::Context;
use pulsix::testing::Broker;

use crate::console;
use crate::interrupt::Interrupt;

const EXAMPLES: &str = "\
Examples:
  pulsix broker
  pulsix broker --port 0 --partitions 3";

/// Run the embedded broker on loopback, and print its URL
///
/// It speaks Pulsar's protocol and keeps messages in bounded memory, so it is for tests and first steps only.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The port; 0 picks a free one
    #[arg(long, default_value_t = 6650)]
    port: u16,

    /// The partitions of a topic that is created on first use; 0 makes plain topics
    #[arg(long, value_name = "N", default_value_t = 0)]
    partitions: u32,
}

pub async fn run(args: Args, interrupt: Interrupt) -> anyhow::Result<()> {
    let started = Broker::builder().port(args.port).partitions(args.partitions).start().await;
    let broker = started.with_context(|| format!("cannot start a broker with --port {}", args.port))?;
    console::print(broker.url())?;
    interrupt.requested().await;
    Ok(())
}
