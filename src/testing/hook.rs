//! Hooks: faults that strike chosen commands.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;

use super::server::Shared;
use super::state::{Action, Predicate, Rule, State, TopicName};
use super::{Broker, CommandKind, ErrorCode, ReceivedCommand};

/// # Hooks
impl Broker {
    /// Starts a hook for the next command of this kind.
    pub fn on(&self, kind: CommandKind) -> HookBuilder<'_> {
        let mut hook = self.on_any();
        hook.rule.kind = Some(kind);
        hook
    }

    /// Starts a hook for the next command of any kind, the handshake and pings included.
    pub fn on_any(&self) -> HookBuilder<'_> {
        let rule = Rule { kind: None, topic: None, payload: None, predicates: Vec::new(), skip: 0, times: 1 };
        HookBuilder { broker: self, rule }
    }
}

/// Says which commands a hook strikes and how often, and then what it does. Unless told otherwise it strikes once.
///
/// A command is struck by one hook at most: the oldest that wants it. No hook reorders a connection's commands.
#[must_use = "a hook does nothing until it is given an action, such as `fail` or `swallow`"]
pub struct HookBuilder<'a> {
    broker: &'a Broker,
    rule: Rule,
}

impl HookBuilder<'_> {
    /// Only commands about this topic or partition.
    pub fn topic(mut self, topic: &str) -> Self {
        self.rule.topic = Some(TopicName::complete(topic));
        self
    }

    /// Only sends that hold a message with this payload, alone or in a batch.
    pub fn payload(mut self, payload: impl Into<Bytes>) -> Self {
        self.rule.payload = Some(payload.into());
        self
    }

    /// Only commands for which `predicate` is true. A panic counts as false.
    ///
    /// It runs while the broker is locked, so it must not call the [`Broker`] or a [`Hook`].
    pub fn when(mut self, predicate: impl FnMut(&ReceivedCommand) -> bool + Send + 'static) -> Self {
        self.rule.predicates.push(Box::new(predicate) as Predicate);
        self
    }

    /// Lets the first `count` matching commands pass.
    pub fn skip(mut self, count: u64) -> Self {
        self.rule.skip = count;
        self
    }

    /// Strikes `count` commands instead of one.
    pub fn times(mut self, count: u64) -> Self {
        self.rule.times = count;
        self
    }

    /// Strikes every matching command until [`Hook::remove`].
    pub fn always(self) -> Self {
        self.times(u64::MAX)
    }

    /// Answers with an error instead of carrying the command out.
    ///
    /// A refused handshake also closes the connection. A command that has no answer, such as a flow, is just dropped.
    pub fn fail(self, code: ErrorCode) -> Hook {
        self.set(Action::Fail(code.to_wire()))
    }

    /// Neither carries the command out nor answers it.
    pub fn swallow(self) -> Hook {
        self.set(Action::Swallow)
    }

    /// Carries the command out and never answers it.
    pub fn swallow_answer(self) -> Hook {
        self.set(Action::SwallowAnswer)
    }

    /// Carries the command out at once and answers it `delay` later. Other answers overtake it.
    pub fn delay(self, delay: Duration) -> Hook {
        self.set(Action::Delay(delay))
    }

    /// Carries the command out at once and answers it at [`Hook::release`]. Other answers overtake it.
    pub fn hold(self) -> Hook {
        self.set(Action::Hold)
    }

    /// Answers at once, and holds until [`Hook::release`] the notices that the command causes on its own connection,
    /// such as the closing of a consumer that seeks.
    pub fn hold_notices(self) -> Hook {
        self.set(Action::HoldNotices)
    }

    /// Waits for `pause` before carrying the command out. All that follows on its connection waits too.
    pub fn stall(self, pause: Duration) -> Hook {
        self.set(Action::Stall(pause))
    }

    /// Answers a lookup with "ask the broker at `url`, authoritatively". Strikes only lookups.
    pub fn redirect(self, url: &str) -> Hook {
        self.only_lookups().set(Action::Redirect(url.to_owned()))
    }

    /// Answers a lookup with "the broker at `url` owns the topic". Strikes only lookups.
    pub fn assign(self, url: &str) -> Hook {
        self.only_lookups().set(Action::Assign(url.to_owned()))
    }

    /// Closes the connection instead of carrying the command out.
    pub fn disconnect(self) -> Hook {
        self.set(Action::Disconnect)
    }

    fn only_lookups(self) -> Self {
        self.when(|command| command.kind == CommandKind::Lookup)
    }

    fn set(self, action: Action) -> Hook {
        let id = self.broker.with_state(|state, _| state.add_hook(self.rule, action));
        Hook { shared: Arc::downgrade(self.broker.shared()), id }
    }
}

impl fmt::Debug for HookBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Rule { kind, topic, skip, times, .. } = &self.rule;
        let mut builder = f.debug_struct("HookBuilder");
        builder
            .field("kind", kind)
            .field("topic", topic)
            .field("skip", skip)
            .field("times", times)
            .finish_non_exhaustive()
    }
}

/// A hook that is set. Dropping this leaves it set, and this does not keep the broker running.
#[derive(Debug, Clone)]
pub struct Hook {
    shared: Weak<Shared>,
    id: u64,
}

impl Hook {
    /// How many commands it has struck. Zero once the broker has stopped.
    pub fn hits(&self) -> u64 {
        self.with_state(|state| state.hook_hits(self.id)).unwrap_or(0)
    }

    /// Sends what it has held or delayed so far. The hook stays set.
    pub fn release(&self) {
        self.with_state(|state| state.release_hook(self.id));
    }

    /// Releases what it holds, and strikes nothing more.
    pub fn remove(&self) {
        self.with_state(|state| state.remove_hook(self.id));
    }

    fn with_state<T>(&self, action: impl FnOnce(&mut State) -> T) -> Option<T> {
        Some(self.shared.upgrade()?.with_state(|state, _| action(state)))
    }
}
