//! Publishes copies of messages to the retry and dead-letter topics, in the form that Java's client gives them.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use super::mailbox::Origin;
use super::parcel::RETRY_COUNT;
use super::partition::Forward;
use super::settings::Settings;
use super::state::Letter;
use crate::backend::consumer::{Source, Subscription};
use crate::context::Context;
use crate::producer::{Producer, ProducerBuilder};
use crate::{Message, Result};

const REAL_TOPIC: &str = "REAL_TOPIC";
const REAL_SUBSCRIPTION: &str = "REAL_SUBSCRIPTION";
const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
const DELAY_TIME: &str = "DELAY_TIME";

type Creation = Shared<BoxFuture<'static, Result<Producer>>>;

#[derive(Clone, PartialEq, Eq, Hash)]
enum Target {
    RetryTopic(String),
    DeadLettersOf(String),
}

/// One consumer's producers, which are created when first needed.
pub(super) struct Forwarder {
    context: Arc<Context>,
    subscription: Arc<dyn Subscription>,
    settings: Settings,
    producers: Mutex<HashMap<Target, Creation>>,
}

/// Where the letters of one partition go.
struct Route {
    forwarder: Arc<Forwarder>,
    topic: String,
    retry_topic: Option<String>,
}

impl Forwarder {
    pub fn new(context: Arc<Context>, subscription: Arc<dyn Subscription>, settings: Settings) -> Self {
        Self { context, subscription, settings, producers: Mutex::default() }
    }

    pub fn route(self: &Arc<Self>, origin: &Origin) -> Arc<dyn Forward> {
        let retry_topic = if origin.is_retry { Some(origin.topic.clone()) } else { None };
        let retry_topic = retry_topic.or_else(|| self.subscription.retry_topic(&origin.topic));
        Arc::new(Route { forwarder: self.clone(), topic: origin.topic.clone(), retry_topic })
    }

    /// Closes the producers, in the background.
    pub fn release(&self) {
        self.producers.lock().clear();
    }

    /// Letters that arrive together share one attempt to create the producer.
    fn producer(&self, target: Target) -> Creation {
        let mut producers = self.producers.lock();
        producers.retain(|_, creation| !matches!(creation.peek(), Some(Err(_))));
        producers.entry(target.clone()).or_insert_with(|| self.create(target)).clone()
    }

    fn create(&self, target: Target) -> Creation {
        let (context, subscription) = (self.context.clone(), self.subscription.clone());
        let chosen = self.settings.dead_letters.as_ref().and_then(|policy| policy.topic.clone());
        let create = async move {
            let topic = match target {
                Target::RetryTopic(topic) => topic,
                Target::DeadLettersOf(topic) => subscription.dead_letter_topic(&topic, chosen.as_deref()).await?,
            };
            let options = subscription.forwarding_options(&topic);
            ProducerBuilder::new(context, topic).owned_by_a_handle().pulsar(|_| options).create().await
        };
        create.boxed().shared()
    }
}

impl Forward for Route {
    fn has_retry_topic(&self) -> bool {
        self.retry_topic.is_some()
    }

    fn forward(self: Arc<Self>, letter: &Letter, source: &dyn Source) -> BoxFuture<'static, Result<()>> {
        let message = copy_of(letter, source, &self.forwarder.settings.spec.subscription);
        let target = match (&self.retry_topic, letter.retry_delay) {
            (Some(topic), Some(_)) => Target::RetryTopic(topic.clone()),
            _ if letter.message.parcel.mailbox.origin.is_retry => {
                Target::DeadLettersOf(message.get_property(REAL_TOPIC).unwrap_or(&self.topic).to_owned())
            }
            _ => Target::DeadLettersOf(self.topic.clone()),
        };
        let producer = self.forwarder.producer(target);
        Box::pin(async move { producer.await?.send(message).await.map(drop).map_err(Into::into) })
    }
}

fn copy_of(letter: &Letter, source: &dyn Source, subscription: &str) -> Message {
    let (parcel, slot) = (&letter.message.parcel, letter.message.slot);
    let value = (!parcel.slot(slot).is_tombstone).then(|| parcel.payload_bytes(slot));
    let mut message = Message { value, envelope: parcel.envelope(slot) };
    message.envelope.extras_mut().sequence_id = None;
    // From the retry topic, it already says where it first came from.
    if !parcel.mailbox.origin.is_retry || message.get_property(REAL_TOPIC).is_none() {
        let (topic, id) = source.describe_origin(parcel.id(slot));
        message =
            message.properties([(REAL_TOPIC, &*topic), (REAL_SUBSCRIPTION, subscription), (ORIGIN_MESSAGE_ID, &id)]);
    }
    match letter.retry_delay {
        Some(delay) => message
            .property(RETRY_COUNT, letter.message.redeliveries().saturating_add(1).to_string())
            .property(DELAY_TIME, delay.as_millis().to_string())
            .deliver_after(delay),
        None => message,
    }
}
