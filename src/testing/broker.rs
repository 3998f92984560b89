//! The broker's handle, and the thread that lives as long as a clone of it does.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use tokio::sync::oneshot;

use super::BrokerBuilder;
use super::server::{self, Shared};
use super::state::{Now, State};

/// An embedded Pulsar broker. See the [module](super) for an example.
///
/// It runs on a thread of its own, so it works from any executor and ignores a paused tokio clock. Clones share it, and
/// it stops when the last is dropped. Every control has taken effect when it returns.
#[derive(Clone)]
pub struct Broker(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    stop: Option<oneshot::Sender<()>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Broker {
    /// Starts a broker with the default settings, on a free port.
    ///
    /// # Errors
    /// If the system refuses a thread or a socket.
    ///
    /// # Cancel safety
    /// Dropping the future stops the broker that it was starting.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Settings for a broker.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::new()
    }

    pub(super) async fn launch(config: BrokerBuilder) -> io::Result<Self> {
        let (started, starting) = oneshot::channel();
        let (stop, stopped) = oneshot::channel();
        let thread =
            thread::Builder::new().name("pulsix-broker".into()).spawn(|| server::run(config, started, stopped))?;
        let shared = starting.await.map_err(|_| io::Error::other("the embedded broker's thread ended"))??;
        Ok(Self(Arc::new(Running { shared, stop: Some(stop), thread: Some(thread) })))
    }

    /// `pulsar://127.0.0.1:<port>`, for this client or an official one.
    pub fn url(&self) -> &str {
        &self.0.shared.url
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.shared.address
    }

    /// Waits until `condition` holds, testing it every few milliseconds. Works on any executor.
    ///
    /// # Errors
    /// [`io::ErrorKind::TimedOut`], if it does not hold within `timeout`.
    ///
    /// # Cancel safety
    /// Dropping the future changes nothing.
    pub async fn wait_until(&self, timeout: Duration, mut condition: impl FnMut(&Self) -> bool) -> io::Result<()> {
        let start = Instant::now();
        while !condition(self) {
            if start.elapsed() >= timeout {
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("the condition did not hold in {timeout:?}"),
                ));
            }
            self.0.shared.runtime.spawn(async { tokio::time::sleep(Duration::from_millis(2)).await }).await?;
        }
        Ok(())
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    pub(super) fn with_state<T>(&self, action: impl FnOnce(&mut State, Now) -> T) -> T {
        self.0.shared.with_state(action)
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").field("url", &self.url()).finish_non_exhaustive()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.stop.take());
        // The thread only has sockets to close. Waiting for that frees the port for the caller's next broker.
        if let Some(thread) = self.thread.take().filter(|thread| thread.thread().id() != thread::current().id())
            && thread.join().is_err()
        {
            tracing::error!("the embedded broker's thread panicked");
        }
    }
}
