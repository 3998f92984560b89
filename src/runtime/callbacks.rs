//! The thread that runs user code, so that none of it runs on an actor or socket thread.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use tokio::sync::oneshot;

use crate::{Error, ErrorKind, Result};

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static IS_CALLBACK_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// A thread that runs one handle's callbacks in order, and ends when the last clone is dropped and its queue is empty.
///
/// Each handle has its own, so a callback that blocks delays no other handle's.
#[derive(Clone)]
pub(crate) struct Callbacks(mpsc::Sender<Job>);

impl Callbacks {
    /// Starts the thread. If the caller is within a tokio runtime, callbacks can `tokio::spawn` onto it.
    pub fn start() -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let callers_runtime = tokio::runtime::Handle::try_current().ok();
        let serve = move || {
            let _entered = callers_runtime.as_ref().map(tokio::runtime::Handle::enter);
            IS_CALLBACK_THREAD.set(true);
            for job in queue {
                Self::guard(job);
            }
        };
        match std::thread::Builder::new().name("pulsix-callback".into()).spawn(serve) {
            Ok(_) => Ok(Self(jobs)),
            Err(cause) => Err(Error::new(ErrorKind::Internal, "cannot start a thread for callbacks").caused_by(cause)),
        }
    }

    /// Queues `job`. The queue has no bound: the caller supplies one.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let _ = self.0.send(Box::new(job));
    }

    /// Waits for the jobs queued so far, except within a callback, which would be waiting for itself.
    pub async fn caught_up(&self) {
        if !IS_CALLBACK_THREAD.get() {
            let (reached, wait) = oneshot::channel::<()>();
            self.run(move || drop(reached));
            let _ = wait.await;
        }
    }

    /// Runs user code, and logs a panic instead of passing it on.
    pub fn guard(callback: impl FnOnce()) {
        if catch_unwind(AssertUnwindSafe(callback)).is_err() {
            tracing::error!("a callback panicked");
        }
    }
}
