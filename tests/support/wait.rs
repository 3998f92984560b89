//! Waiting for conditions, with bounds that a heavily loaded machine still meets.

use std::panic::Location;
use std::time::{Duration, Instant};

/// How long a test waits for something that should take a moment.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Awaits `future`, and panics at the caller's line if it takes longer than `limit`.
#[track_caller]
pub fn within<F: IntoFuture>(limit: Duration, future: F) -> impl Future<Output = F::Output> {
    let (caller, future) = (Location::caller(), future.into_future());
    async move {
        let result = tokio::time::timeout(limit, future).await;
        result.unwrap_or_else(|_| panic!("still waiting after {limit:?} at {caller}"))
    }
}

/// Awaits `future` for at most [`PATIENCE`].
#[track_caller]
pub fn soon<F: IntoFuture>(future: F) -> impl Future<Output = F::Output> {
    within(PATIENCE, future)
}

/// Polls `condition` until it holds: `eventually("the queue fills", async || queue.is_full()).await`.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually_some(what, async || condition().await.then_some(())).await;
}

/// Polls `probe` until it gives a value, for at most [`PATIENCE`].
pub async fn eventually_some<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let started = Instant::now();
    let mut pause = Duration::from_millis(1);
    loop {
        match tokio::time::timeout(PATIENCE, probe()).await {
            Ok(Some(value)) => return value,
            _ => assert!(started.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain for this: {what}"),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}
