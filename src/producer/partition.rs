//! The actor that owns one partition.
//!
//! It is thin: it feeds letters, answers and the time to its [`State`], and carries out what that decides. It never
//! awaits a connect or a write, so it is always free for the next letter.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant, SystemTime};

use actix::{Actor, ActorContext, ActorFuture, ActorFutureExt, Addr, AsyncContext, Context, WrapFuture};

use super::batch_timer::{Arm, BatchTimer};
use super::mailbox::{Letter, Mailbox};
use super::pressure::Status;
use super::promise::actor_died;
use super::state::{Action, State};
use crate::backend::LinkError;
use crate::backend::producer::{Event, Link, Opened};
use crate::runtime::{Alarm, Turn};

/// How long a close waits for the server to release the producer. Every outcome is known by then, and the wait only
/// lets the name be used again at once.
const RELEASE_WAIT: Duration = Duration::from_secs(2);

/// How often the status is refreshed while sends are waiting. A socket blocks without telling the actor.
const STATUS_INTERVAL: Duration = Duration::from_millis(100);

/// Finishing this much of a batch counts as one more item of a [`Turn`], since it may be compressed.
const BYTES_PER_ITEM: usize = 8 * 1024;

pub(super) struct PartitionActor {
    // Fields are dropped in this order, after a panic too: outcomes first, and then the word that all are given.
    state: State,
    link: Option<Box<dyn Link>>,
    limitation: Option<&'static str>,
    timer: Addr<BatchTimer>,
    alarm: Alarm,
    mailbox: EndOnDrop,
}

struct EndOnDrop(Arc<Mailbox>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end(actor_died());
    }
}

impl Actor for PartitionActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.spawn(ServeMailbox.map(|(), actor, ctx| actor.release_link(ctx)));
    }
}

/// The one future through which the actor gets all its work. It ends when the partition is closed and drained.
struct ServeMailbox;

impl ActorFuture<PartitionActor> for ServeMailbox {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut PartitionActor,
        ctx: &mut Context<PartitionActor>,
        cx: &mut task::Context<'_>,
    ) -> Poll<()> {
        let now = Instant::now();
        actor.take_turn(now, ctx, cx);
        let status = actor.status();
        let refresh = status.oldest_unanswered.map(|_| now + STATUS_INTERVAL);
        actor.mailbox.0.publish(status);
        if actor.state.is_finished() {
            return Poll::Ready(());
        }
        actor.alarm.wake_by(actor.state.next_deadline().into_iter().chain(refresh).min(), cx);
        Poll::Pending
    }
}

impl PartitionActor {
    pub fn new(state: State, mailbox: Arc<Mailbox>, timer: Addr<BatchTimer>) -> Self {
        Self { state, link: None, limitation: None, timer, alarm: Alarm::default(), mailbox: EndOnDrop(mailbox) }
    }

    fn take_turn(&mut self, now: Instant, ctx: &mut Context<Self>, cx: &mut task::Context<'_>) {
        let mut turn = Turn::start();
        loop {
            while let Some(Poll::Ready(event)) = self.link.as_mut().map(|link| link.poll_event(cx)) {
                self.on_event(event, now);
                self.carry_out(ctx);
                turn.spend(1);
                if turn.is_over(cx) {
                    return;
                }
            }
            self.state.on_time(now);
            let mut is_quiet = !self.carry_out(ctx);
            while let Some(letter) = self.mailbox.0.take(self.state.link_is_idle(), now, cx.waker()) {
                turn.spend(if let Letter::Send(batch) = &letter { 1 + batch.bytes() / BYTES_PER_ITEM } else { 1 });
                self.on_letter(letter, now);
                self.carry_out(ctx);
                is_quiet = false;
                if turn.is_over(cx) {
                    return;
                }
            }
            if is_quiet {
                return;
            }
        }
    }

    fn on_event(&mut self, event: Event, now: Instant) {
        if let Event::Lost(LinkError { error, .. }) = &event {
            tracing::info!(topic = self.name(), %error, "the producer lost its link");
        }
        self.state.on_event(event, now);
    }

    fn on_letter(&mut self, letter: Letter, now: Instant) {
        let mailbox = &self.mailbox.0;
        match letter {
            Letter::Reconnected(Ok(opened)) => self.on_opened(opened, now),
            Letter::Reconnected(Err(failure)) => {
                tracing::warn!(topic = self.name(), error = %failure.error, "the producer cannot connect");
                self.state.on_connect_failed(failure, now);
            }
            Letter::Close(close) => self.state.on_close(close),
            Letter::Flush(flush) => self.state.on_flush(flush),
            Letter::Send(batch) => self.state.on_batch(batch.finish(&*mailbox.destination, SystemTime::now()), now),
            Letter::Arm(due) => self.timer.do_send(Arm { mailbox: Arc::downgrade(mailbox), due }),
        }
    }

    fn on_opened(&mut self, Opened { link, last_sequence, limitation }: Opened, now: Instant) {
        tracing::debug!(topic = self.name(), "the producer is connected");
        (self.link, self.limitation) = (Some(link), limitation);
        if self.state.on_opened(now) {
            self.mailbox.0.open(last_sequence, self.status());
        }
    }

    /// Says whether there was anything to do.
    fn carry_out(&mut self, ctx: &mut Context<Self>) -> bool {
        let mut acted = false;
        while let Some(action) = self.state.next_action() {
            acted = true;
            match (action, &mut self.link) {
                (Action::Connect, _) => {
                    let connect = self.mailbox.0.destination.clone().connect().into_actor(self);
                    ctx.spawn(connect.map(|result, actor, _| actor.mailbox.0.reconnected(result)));
                }
                (Action::Refuse(reason), _) => self.mailbox.0.close(reason, None),
                (Action::Write(write), Some(link)) => link.write(write),
                (Action::Abandon(serial), Some(link)) => link.abandon(serial),
                (Action::Write(_) | Action::Abandon(_), None) => {}
            }
        }
        acted
    }

    fn release_link(&mut self, ctx: &mut Context<Self>) {
        let Some(link) = self.link.take() else { return ctx.stop() };
        let patience = Instant::now() + RELEASE_WAIT;
        let deadline = self.state.close_deadline().map_or(patience, |deadline| deadline.min(patience));
        ctx.spawn(tokio::time::timeout_at(deadline.into(), link.close()).into_actor(self).map(|_, _, ctx| ctx.stop()));
    }

    fn status(&self) -> Status {
        let status = self.state.status();
        let blocked = status.oldest_unanswered.is_some() && self.link.as_ref().is_some_and(|link| link.is_blocked());
        Status { blocked, limitation: self.limitation, ..status }
    }

    fn name(&self) -> &str {
        &self.mailbox.0.ledger.name
    }
}
