//! The actor that tells a partition when its open batch has waited long enough.
//!
//! Only a partition that is sending arms it, so idle ones cost nothing. One serves all partitions of a producer.

use std::collections::{BTreeMap, HashMap};
use std::sync::Weak;
use std::time::Instant;

use actix::{Actor, AsyncContext, Context, Handler, SpawnHandle};

use super::mailbox::Mailbox;

#[derive(Default)]
pub(super) struct BatchTimer {
    /// At most one for each partition.
    armed: BTreeMap<(Instant, Option<u32>), Weak<Mailbox>>,
    /// Where each partition last had its place in `armed`.
    latest: HashMap<Option<u32>, Instant>,
    next: Option<(Instant, SpawnHandle)>,
}

/// Asks for one tick to `mailbox` at `due`, in place of any that it has yet to get.
pub(super) struct Arm {
    pub partition: Option<u32>,
    pub mailbox: Weak<Mailbox>,
    pub due: Instant,
}

impl actix::Message for Arm {
    type Result = ();
}

impl Actor for BatchTimer {
    type Context = Context<Self>;
}

impl Handler<Arm> for BatchTimer {
    type Result = ();

    fn handle(&mut self, Arm { partition, mailbox, due }: Arm, ctx: &mut Context<Self>) {
        if let Some(replaced) = self.latest.insert(partition, due) {
            self.armed.remove(&(replaced, partition));
        }
        self.armed.insert((due, partition), mailbox);
        self.sleep_until_first(ctx);
    }
}

impl BatchTimer {
    fn ring(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        while let Some(first) = self.armed.first_entry().filter(|first| first.key().0 <= now) {
            if let Some(mailbox) = first.remove().upgrade() {
                mailbox.tick(now);
            }
        }
        self.next = None;
        self.sleep_until_first(ctx);
    }

    fn sleep_until_first(&mut self, ctx: &mut Context<Self>) {
        let Some(&(first, _)) = self.armed.keys().next() else { return };
        if self.next.is_none_or(|(next, _)| first != next) {
            let sleep = ctx.run_later(first.saturating_duration_since(Instant::now()), Self::ring);
            if let Some((_, replaced)) = self.next.replace((first, sleep)) {
                ctx.cancel_future(replaced);
            }
        }
    }
}
