//! The client's connections: one for each broker, purpose and I/O thread.

use std::collections::HashMap;
use std::thread::ThreadId;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use parking_lot::Mutex;

use super::connection::{Connection, Route};
use crate::backend::ConnectionSettings;
use crate::{Error, ErrorKind, Result};

/// How long closing waits for the last commands to be written.
const LAST_WRITE: Duration = Duration::from_secs(1);

/// What a connection is for. A broker pushes back on sends by no longer reading the socket, so nothing else may
/// share one with them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Lookup,
    Produce,
    Consume,
    Broadcast,
}

type Dial = Shared<BoxFuture<'static, Result<Connection>>>;
type Key = (Route, Purpose, ThreadId);

pub(super) struct Pool {
    settings: ConnectionSettings,
    /// `None` once closed.
    dials: Mutex<Option<HashMap<Key, Dial>>>,
}

impl Pool {
    pub fn new(settings: ConnectionSettings) -> Self {
        Self { settings, dials: Mutex::new(Some(HashMap::new())) }
    }

    pub fn settings(&self) -> &ConnectionSettings {
        &self.settings
    }

    /// A live connection on the calling thread, opened if need be. Callers that arrive together share one attempt.
    pub async fn get(&self, route: &Route, purpose: Purpose) -> Result<Connection> {
        let dial = {
            let mut dials = self.dials.lock();
            let dials = dials.as_mut().ok_or_else(|| Error::closed("the client"))?;
            dials.retain(|_, dial| dial.peek().is_none_or(|done| done.as_ref().is_ok_and(Connection::is_open)));
            let key = (route.clone(), purpose, std::thread::current().id());
            dials.entry(key).or_insert_with(|| self.dial(route.clone())).clone()
        };
        dial.await
    }

    /// Hands `connection` out no more. It closes when its current users have let go.
    pub fn retire(&self, connection: &Connection) {
        if let Some(dials) = self.dials.lock().as_mut() {
            dials.retain(|_, dial| !matches!(dial.peek(), Some(Ok(pooled)) if pooled.is(connection)));
        }
    }

    pub async fn close(&self) {
        let dials = self.dials.lock().take().unwrap_or_default();
        let open = dials.values().filter_map(|dial| dial.peek()?.as_ref().ok());
        let closes = open.map(|connection| async move {
            let _ = tokio::time::timeout(LAST_WRITE, connection.close()).await;
            connection.abort(Error::closed("the client"));
        });
        join_all(closes).await;
    }

    fn dial(&self, route: Route) -> Dial {
        // In a task of its own, so that the attempt is not cut short when the caller that began it goes away.
        let task = actix::spawn(Connection::open(route, self.settings.clone()));
        let panicked = |_| Err(Error::new(ErrorKind::Internal, "connecting panicked"));
        let dial = task.map(move |joined| joined.unwrap_or_else(panicked)).boxed().shared();
        // Keeps `peek` up to date even if nobody waits.
        actix::spawn(dial.clone());
        dial
    }
}
