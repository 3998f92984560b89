//! The flags that say how to reach a server, shared by every command that connects.

use std::time::Duration;

use pulsix::{Client, ClientBuilder};

use crate::units;

/// The help text of every command's URL.
pub const URL_HELP: &str =
    "The server: pulsar://, pulsar+ssl://, nats:// or tls://, with hosts separated by commas; or memory://";

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// How often a connection is probed; one that is silent for twice as long is given up [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    keep_alive: Option<Duration>,

    /// The limit on connecting and on each request to the server [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    operation_timeout: Option<Duration>,
}

impl ConnectionFlags {
    /// A builder for `url` with these flags applied.
    pub fn client(&self, url: &str) -> ClientBuilder {
        Client::builder(url)
            .set(self.keep_alive, ClientBuilder::keep_alive)
            .set(self.operation_timeout, ClientBuilder::operation_timeout)
    }
}

/// Passes a flag on to a builder only if the user gave it, since a backend refuses options that it cannot honour.
pub trait SetIfGiven: Sized {
    fn set<V>(self, flag: Option<V>, setter: impl FnOnce(Self, V) -> Self) -> Self {
        match flag {
            Some(value) => setter(self, value),
            None => self,
        }
    }
}

impl<Builder> SetIfGiven for Builder {}
