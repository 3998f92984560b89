//! The [properties](crate::fuzz) of service URLs, and the way to those of each backend.

use super::address::{Address, Scheme, ServiceUrl};
pub(crate) use super::auth::fuzz as http;
pub(crate) use super::jetstream::fuzz as nats;
pub(crate) use super::pulsar::consumer::fuzz as pulsar;
pub(crate) use super::pulsar::wire::fuzz as wire;
use crate::fuzz::{Target, texts};

/// A host reads back as it is shown, and no error repeats a URL that may hold a secret.
pub(crate) const SERVICE_URL: Target = Target {
    check: |data| {
        let text = String::from_utf8_lossy(data);
        match text.parse::<ServiceUrl>() {
            Ok(url) => {
                assert_eq!(url.hosts.is_empty(), url.scheme == Scheme::Memory);
                for host in &url.hosts {
                    assert_eq!(Address::parse(&host.to_string(), 1).ok().as_ref(), Some(host));
                }
                true
            }
            Err(error) => {
                assert!(!(text.contains(['@', '?']) && error.to_string().contains('"')), "{error}");
                false
            }
        }
    },
    samples: || {
        texts(&["pulsar+ssl://a, b:1,[::1]:2/", "nats://me:p%2Cw@a:4222,nats://b", "tls://token@a", "memory://"])
    },
};
