//! The servers that a client knows of, and the order in which it tries them.

use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::address::Address;
use crate::backend::{ConnectionSettings, ServiceUrl};
use crate::{Error, ErrorKind, Result};

const DEFAULT_PORT: u16 = 4222;
const MOST_ADVERTISED: usize = 64;
/// How long one of several hosts may keep the others waiting.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// Everything that it takes to connect.
pub struct Hosts {
    pub settings: ConnectionSettings,
    /// The URL asks for TLS.
    pub tls: bool,
    known: Mutex<Known>,
}

/// The URL's hosts go first, since what a cluster advertises may not be reachable from here.
struct Known {
    configured: Vec<Address>,
    advertised: Vec<Address>,
}

impl Hosts {
    pub fn new(url: ServiceUrl, settings: ConnectionSettings) -> Self {
        Self { settings, tls: url.tls, known: Mutex::new(Known { configured: url.hosts, advertised: Vec::new() }) }
    }

    /// Takes the list that a server gave of its cluster.
    pub fn learn(&self, advertised: &[String]) {
        if !advertised.is_empty() {
            let known = &mut *self.known.lock();
            let addresses = advertised.iter().filter_map(|text| Address::parse(text, DEFAULT_PORT).ok());
            known.advertised = addresses.filter(|new| !known.configured.contains(new)).take(MOST_ADVERTISED).collect();
        }
    }

    /// Has a host that failed tried after its peers.
    pub fn demote(&self, address: &Address) {
        let known = &mut *self.known.lock();
        known.configured.sort_by_key(|host| host == address);
        known.advertised.sort_by_key(|host| host == address);
    }

    /// Tries each host once. Of several failures it reports one that says more than "unreachable", or else the first.
    pub async fn connect<T, F>(&self, attempt: impl Fn(Address) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let hosts = {
            let known = self.known.lock();
            [known.configured.as_slice(), &known.advertised].concat()
        };
        let limit = match hosts.len() {
            0 | 1 => self.settings.operation_timeout,
            count => (self.settings.operation_timeout / count as u32).min(LONGEST_TURN),
        };
        let mut failure: Option<Error> = None;
        for host in hosts {
            let error = match tokio::time::timeout(limit, attempt(host.clone())).await {
                Ok(Ok(connected)) => return Ok(connected),
                Ok(Err(error)) => error,
                Err(_) => Error::new(
                    ErrorKind::Timeout,
                    format!("{host} did not answer as a NATS server within {limit:?} (operation_timeout)"),
                ),
            };
            tracing::debug!(%host, %error, "cannot connect");
            self.demote(&host);
            if failure.as_ref().is_none_or(|earlier| earlier.is_retryable() && !error.is_retryable()) {
                failure = Some(error);
            }
        }
        Err(failure.unwrap_or_else(|| Error::invalid("the URL names no host")))
    }
}
