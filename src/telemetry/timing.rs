//! Histograms of durations. Without the feature `metrics` these types are empty, and no clock is read.

/// A histogram of seconds, for one topic.
#[derive(Clone, Default)]
pub(crate) struct Timing(#[cfg(feature = "metrics")] Option<metrics::Histogram>);

/// The start of something that a [`Timing`] will record.
pub(crate) struct Stopwatch(#[cfg(feature = "metrics")] std::time::Instant);

#[cfg(feature = "metrics")]
impl Timing {
    pub fn new(name: &'static str, topic: &str) -> Self {
        Self(Some(metrics::histogram!(name, "topic" => topic.to_owned())))
    }

    pub fn record(&self, since: &Stopwatch, count: usize) {
        self.0.iter().for_each(|histogram| histogram.record_many(since.0.elapsed(), count));
    }
}

#[cfg(not(feature = "metrics"))]
impl Timing {
    pub fn new(_name: &'static str, _topic: &str) -> Self {
        Self()
    }

    pub fn record(&self, _since: &Stopwatch, _count: usize) {}
}

impl Stopwatch {
    pub fn start() -> Self {
        Self(
            #[cfg(feature = "metrics")]
            std::time::Instant::now(),
        )
    }
}
