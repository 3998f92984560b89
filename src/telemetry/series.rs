//! Counters and gauges, fed from a handle's own snapshots so that no send or delivery pays for them.

use std::collections::HashMap;
use std::time::Duration;

use metrics::{Counter, Gauge, Label};

/// How often a handle publishes its figures. It does so once more when it closes.
pub(crate) const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// A name, and one more label if the metric has any.
type Name = (&'static str, Option<(&'static str, &'static str)>);

/// One handle's metrics. It publishes differences, so that handles with equal labels add up.
pub(crate) struct Series {
    labels: Vec<Label>,
    counters: HashMap<Name, (Counter, u64)>,
    gauges: HashMap<Name, (Gauge, f64)>,
}

impl Series {
    pub fn new<const N: usize>(labels: [(&'static str, &str); N]) -> Self {
        let labels = labels.into_iter().map(|(name, value)| Label::new(name, value.to_owned())).collect();
        Self { labels, counters: HashMap::new(), gauges: HashMap::new() }
    }

    pub fn count(&mut self, name: Name, total: u64) {
        let register = || (metrics::counter!(name.0, with(&self.labels, name)), 0);
        let (counter, published) = self.counters.entry(name).or_insert_with(register);
        counter.increment(total.saturating_sub(*published));
        *published = total.max(*published);
    }

    pub fn gauge(&mut self, name: Name, value: f64) {
        let register = || (metrics::gauge!(name.0, with(&self.labels, name)), 0.0);
        let (gauge, published) = self.gauges.entry(name).or_insert_with(register);
        gauge.increment(value - std::mem::replace(published, value));
    }

    /// Takes this handle's part out of the gauges.
    pub fn withdraw(&mut self) {
        self.gauges.drain().for_each(|(_, (gauge, published))| gauge.decrement(published));
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        self.withdraw();
    }
}

fn with(labels: &[Label], (_, extra): Name) -> Vec<Label> {
    labels.iter().cloned().chain(extra.map(|(name, value)| Label::new(name, value))).collect()
}
