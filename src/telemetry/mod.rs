//! What the handles record their metrics with. Without the feature `metrics`, none of it costs anything.

#[cfg(feature = "metrics")]
mod series;
mod timing;

#[cfg(feature = "metrics")]
pub(crate) use self::series::{SAMPLE_INTERVAL, Series};
pub(crate) use self::timing::{Stopwatch, Timing};
