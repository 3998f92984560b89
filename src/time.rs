//! Time arithmetic that no setting can overflow, and the pause between reconnects.

use std::time::{Duration, Instant, SystemTime};

/// Stands in for "never". Any clock can add it.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.min(FOREVER)
}

pub(crate) fn after(start: Instant, duration: Duration) -> Instant {
    start + bounded(duration)
}

/// Milliseconds since 1970, or 0 for an earlier time. The result fits an `i64`.
pub(crate) fn epoch_millis(time: SystemTime) -> u64 {
    let millis = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
    millis.min(i64::MAX as u128) as u64
}

/// Pauses that double from a first to a longest one, each shortened by up to a quarter at random.
#[derive(Debug, Clone)]
pub(crate) struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
    jitter: fastrand::Rng,
}

impl Backoff {
    /// `seed` drives the jitter, so that a simulation can repeat it.
    pub fn new(first: Duration, longest: Duration, seed: u64) -> Self {
        Self { first, longest: bounded(longest), next: bounded(first), jitter: fastrand::Rng::with_seed(seed) }
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next.min(self.longest);
        self.next = pause * 2;
        pause.mul_f64(1.0 - self.jitter.f64() / 4.0)
    }

    pub fn reset(&mut self) {
        self.next = bounded(self.first);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_start_over_after_a_reset() {
        let ms = Duration::from_millis;
        let mut backoff = Backoff::new(ms(100), ms(500), 7);
        for full in [100, 200, 400, 500, 500] {
            assert!((ms(full * 3 / 4)..=ms(full)).contains(&backoff.next_pause()));
        }
        backoff.reset();
        assert!(backoff.next_pause() <= ms(100));
    }

    #[test]
    fn the_longest_duration_overflows_nothing() {
        let now = Instant::now();
        assert!(after(now, Duration::MAX) > now);
        assert!(Backoff::new(Duration::MAX, Duration::MAX, 0).next_pause() <= FOREVER);
    }
}
