//! A place in a cluster handle that holds one subscription.

use std::sync::Arc;

use super::{Cluster, Source, Subscription};
use crate::Result;

/// A path in one [`Cluster`] handle, to which one [`Subscription`] can be attached. Other processes do not see it.
///
/// The subscription stays attached, and collects events, until it is scrubbed, even if every handle to it is dropped.
#[derive(Debug, Clone)]
pub struct Anchor {
    pub(super) cluster: Cluster,
    path: Arc<str>,
}

impl Anchor {
    pub(super) fn new(cluster: Cluster, path: &str) -> Self {
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        Self { cluster, path: format!("/{}", parts.join("/")).into() }
    }

    /// The path, with one leading slash and no empty parts.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Attaches a subscription that first yields every host now present, this one included, and then each that joins.
    /// None is missed in between. A host that outstays its lease and comes back joins again.
    ///
    /// # Errors
    /// [`Busy`](crate::ErrorKind::Busy) if the anchor is not free. Of two racing calls, one wins.
    pub fn on_join(&self) -> Result<Subscription> {
        self.attach(Source::Join)
    }

    /// Attaches a subscription that yields each host that leaves from now on. A host that comes back can leave again.
    ///
    /// # Errors
    /// [`Busy`](crate::ErrorKind::Busy) if the anchor is not free. Of two racing calls, one wins.
    pub fn on_leave(&self) -> Result<Subscription> {
        self.attach(Source::Leave)
    }

    /// The subscription that is attached, or `None` if the anchor is free.
    pub fn subscription(&self) -> Option<Subscription> {
        self.cluster.board().attached(&self.path).map(|feed| Subscription::new(self.clone(), feed))
    }

    /// [Scrubs](Subscription::scrub) the subscription that is attached, if there is one.
    pub fn scrub(&self) {
        if let Some(subscription) = self.subscription() {
            subscription.scrub();
        }
    }

    fn attach(&self, source: Source) -> Result<Subscription> {
        self.cluster.board().attach(&self.path, source).map(|feed| Subscription::new(self.clone(), feed))
    }
}
