//! The handle to a feed of joins or leaves.

use std::fmt;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};

use super::feed::Feed;
use super::{Anchor, Host, SubscriptionStat};
use crate::Error;

/// Hosts that join or hosts that leave, in order. An [`Anchor`] makes it and keeps it.
///
/// Clones compete for its events. It closes when it is scrubbed, when its cluster closes, or when it
/// [overflows](super::ClusterBuilder::max_pending_events). It never skips an event and carries on.
#[derive(Clone)]
pub struct Subscription {
    anchor: Anchor,
    feed: Arc<Feed>,
}

impl Subscription {
    pub(super) fn new(anchor: Anchor, feed: Arc<Feed>) -> Self {
        Self { anchor, feed }
    }

    /// Takes the next event, and waits while there is none. Once the subscription is closed and empty it gives `None`
    /// for good, and [`error`](Self::error) tells whether that is a failure.
    ///
    /// # Cancel safety
    /// Dropping the future loses no event.
    pub async fn consume(&self) -> Option<Host> {
        self.feed.pop().await
    }

    /// [`consume`](Self::consume) as a stream. It takes an event only as it yields it.
    pub fn events(&self) -> impl Stream<Item = Host> + Send + Unpin + use<> {
        let next = |subscription: Self| async { Some((subscription.consume().await?, subscription)) };
        Box::pin(stream::unfold(self.clone(), next)).fuse()
    }

    /// How the subscription stands. It never waits, and consumes nothing.
    pub fn peek(&self) -> SubscriptionStat {
        self.feed.stat()
    }

    /// The failure that closed the subscription, if one did: [`Full`](crate::ErrorKind::Full) after an overflow, or the
    /// error with which its cluster ended.
    pub fn error(&self) -> Option<Error> {
        self.feed.error()
    }

    /// Closes the subscription, discards its pending events, frees its anchor and wakes every waiting
    /// [`consume`](Self::consume). A later subscription at the same anchor is not affected.
    pub fn scrub(&self) {
        self.anchor.cluster.board().scrub(self.anchor.path(), &self.feed);
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("anchor", &self.anchor.path()).field("stat", &self.peek()).finish()
    }
}
