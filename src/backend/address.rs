//! Service URLs, and the hosts in them.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scheme {
    Pulsar,
    Nats,
    Memory,
}

impl Scheme {
    pub fn feature(self) -> &'static str {
        match self {
            Self::Pulsar => "pulsar",
            Self::Nats => "jetstream",
            Self::Memory => "testing",
        }
    }
}

/// A host and a port. An IPv6 address is kept without its brackets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `host`, `host:port`, `[v6]` or `[v6]:port`.
    pub fn parse(text: &str, default_port: u16) -> Result<Self> {
        let bad = |why: &str| Error::invalid(format!("{text:?} is not a host and port: {why}"));
        let (host, port) = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']').ok_or_else(|| bad("the bracket is not closed"))?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        if host.is_empty() || !host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:%".contains(c)) {
            return Err(bad("the host is not a name or an IP address"));
        }
        let port = match port {
            "" => default_port,
            port => (port.strip_prefix(':').and_then(|digits| digits.parse().ok()).filter(|&port| port != 0))
                .ok_or_else(|| bad("the port is not a number from 1 to 65535"))?,
        };
        Ok(Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// `scheme://host[:port][,host[:port]]...`, where later hosts may repeat the scheme.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ServiceUrl {
    pub scheme: Scheme,
    pub tls: bool,
    /// Empty only for `memory://`.
    pub hosts: Vec<Address>,
}

const SCHEMES: &str = "pulsar://, pulsar+ssl://, nats://, tls:// or memory://";

impl FromStr for ServiceUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        // Checked first, because the other errors repeat the URL.
        if url.contains('@') {
            return Err(Error::invalid("the URL holds credentials; give them to the client's builder instead"));
        }
        let bad_scheme = || Error::invalid(format!("the URL {url:?} does not start with {SCHEMES}"));
        let (name, hosts) = url.trim().split_once("://").ok_or_else(bad_scheme)?;
        let (scheme, tls, default_port) = match name.to_ascii_lowercase().as_str() {
            "pulsar" => (Scheme::Pulsar, false, 6650),
            "pulsar+ssl" => (Scheme::Pulsar, true, 6651),
            "nats" => (Scheme::Nats, false, 4222),
            "tls" => (Scheme::Nats, true, 4222),
            "memory" if hosts.is_empty() => return Ok(Self { scheme: Scheme::Memory, tls: false, hosts: Vec::new() }),
            "memory" => return Err(Error::invalid(format!("the URL {url:?} names a host, but memory:// takes none"))),
            _ => return Err(bad_scheme()),
        };
        let prefix = format!("{name}://");
        let host = |text: &str| {
            let text = text.trim();
            Address::parse(text.strip_prefix(&prefix).unwrap_or(text).trim_end_matches('/'), default_port)
                .map_err(|cause| Error::invalid(format!("the URL {url:?} is not valid")).caused_by(cause))
        };
        Ok(Self { scheme, tls, hosts: hosts.split(',').map(host).collect::<Result<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_hosts_get_the_default_port_of_their_scheme() {
        let url: ServiceUrl = "pulsar+ssl://a, pulsar+ssl://b:1,[::1]:2,[::1]/".parse().unwrap();
        let hosts: Vec<_> = url.hosts.iter().map(Address::to_string).collect();
        assert_eq!((url.scheme, url.tls), (Scheme::Pulsar, true));
        assert_eq!(hosts, ["a:6651", "b:1", "[::1]:2", "[::1]:6651"]);
    }

    #[test]
    fn a_wrong_url_is_refused_with_its_cause() {
        for (url, cause) in [
            ("localhost:6650", "does not start with"),
            ("http://localhost", "does not start with"),
            ("pulsar://", "the host"),
            ("pulsar://a,", "the host"),
            ("pulsar://a/topic", "the host"),
            ("nats://a:99999", "the port"),
            ("nats://a,pulsar://b", "the port"),
            ("nats://[::1", "bracket"),
            ("memory://a", "takes none"),
        ] {
            let error = url.parse::<ServiceUrl>().unwrap_err().to_string();
            assert!(error.contains(cause), "{url}: {error}");
        }
    }

    #[test]
    fn a_password_in_the_url_is_not_repeated() {
        assert!(!"nat://me:secret@a".parse::<ServiceUrl>().unwrap_err().to_string().contains("secret"));
    }
}
