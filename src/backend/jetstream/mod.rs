//! The NATS JetStream backend.
//!
//! async-nats carries the requests to JetStream's API. Messages travel on [`connection`]s of our own, because
//! async-nats has one queue for publishes, acks and flow control, and reconnects without saying which writes it drops.

mod admin;
mod admission;
mod api;
mod broadcast;
mod connection;
mod consumer;
#[cfg(feature = "__fuzz")]
#[allow(clippy::panic, reason = "a broken property is reported by a panic")]
pub(crate) mod fuzz;
mod layout;
mod names;
mod producer;
mod timestamp;
mod version;
mod wire;

use std::sync::Arc;

use futures_util::future::BoxFuture;

use self::admin::Admin;
use self::connection::{Hosts, Pool};
use super::consumer::ConsumerSpec;
use super::producer::ProducerSpec;
use super::{Backend, ConnectionSettings, ServiceUrl};
use crate::Result;

struct JetStream {
    admin: Admin,
    pool: Pool,
}

pub(super) async fn connect(url: ServiceUrl, settings: ConnectionSettings) -> Result<Arc<dyn Backend>> {
    let hosts = Arc::new(Hosts::new(url, settings));
    Ok(Arc::new(JetStream { admin: Admin::connect(hosts.clone()).await?, pool: Pool::new(hosts) }))
}

impl Backend for JetStream {
    fn producer(self: Arc<Self>, spec: ProducerSpec) -> Result<Arc<dyn super::producer::Topic>> {
        Ok(Arc::new(producer::Topic::new(self, spec)?))
    }

    fn consumer(self: Arc<Self>, spec: ConsumerSpec) -> Result<Arc<dyn super::consumer::Subscription>> {
        Ok(Arc::new(consumer::Subscription::new(self, spec)?))
    }

    fn broadcast(self: Arc<Self>, group: &str) -> Result<Arc<dyn super::broadcast::Channel>> {
        Ok(Arc::new(broadcast::Channel::new(self, group)?))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.admin.close();
        Box::pin(self.pool.close())
    }
}
