//! The `pulsix` command, run as a process against the embedded broker.

#[path = "../support/mod.rs"]
mod support;

mod bench;
mod broker;
mod consume;
mod hosts;
mod perf;
mod produce;
mod produce_endings;
mod usage;

use pulsix::testing::Broker;

/// The payloads that `topic` holds, by partition and then in order.
fn payloads(broker: &Broker, topic: &str) -> Vec<String> {
    broker.messages(topic).iter().map(|message| String::from_utf8_lossy(&message.payload).into_owned()).collect()
}

/// The numbers from 1 to `last`, one on each line.
fn numbers(last: u64) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}
