//! The queue of events behind a subscription.

use std::collections::VecDeque;
use std::fmt;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::host::Host;
use crate::{Error, Result};

/// Which events a [`Subscription`](super::Subscription) yields. It displays as `join` or `leave`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// Hosts that are present, and those that join.
    Join,
    /// Hosts that leave.
    Leave,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Join => "join",
            Self::Leave => "leave",
        })
    }
}

/// The state of a [`Subscription`](super::Subscription) at one instant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SubscriptionStat {
    /// Which events it yields.
    pub source: Source,
    /// Exactly how many events can be consumed without waiting.
    pub pending: usize,
    /// Whether it gets no further events. Those that are pending can still be consumed.
    pub closed: bool,
}

pub(super) struct Feed {
    source: Source,
    queue: Mutex<Queue>,
    changed: Notify,
}

struct Queue {
    events: VecDeque<Host>,
    closed: Option<Result<()>>,
}

impl Feed {
    pub fn new(source: Source, events: VecDeque<Host>) -> Self {
        Self { source, queue: Mutex::new(Queue { events, closed: None }), changed: Notify::new() }
    }

    pub fn source(&self) -> Source {
        self.source
    }

    /// Gives `false` if the feed is open and has no room.
    pub fn push(&self, host: &Host, limit: usize) -> bool {
        self.change(|queue| {
            let (is_open, has_room) = (queue.closed.is_none(), queue.events.len() < limit);
            queue.events.extend((is_open && has_room).then(|| host.clone()));
            !is_open || has_room
        })
    }

    /// Only the first reason counts.
    pub fn close(&self, reason: Result<()>) {
        self.change(|queue| {
            queue.closed.get_or_insert(reason);
        });
    }

    pub fn discard(&self) {
        self.change(|queue| {
            queue.closed.get_or_insert(Ok(()));
            queue.events = VecDeque::new();
        });
    }

    pub async fn pop(&self) -> Option<Host> {
        loop {
            let changed = self.changed.notified();
            {
                let mut queue = self.queue.lock();
                if !queue.events.is_empty() || queue.closed.is_some() {
                    return queue.events.pop_front();
                }
            }
            changed.await;
        }
    }

    pub fn stat(&self) -> SubscriptionStat {
        let queue = self.queue.lock();
        SubscriptionStat { source: self.source, pending: queue.events.len(), closed: queue.closed.is_some() }
    }

    pub fn error(&self) -> Option<Error> {
        self.queue.lock().closed.clone()?.err()
    }

    /// Wakes every waiter, since one that was chosen might be dropped before it takes the event.
    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let result = change(&mut self.queue.lock());
        self.changed.notify_waiters();
        result
    }
}
