//! What the optional telemetry features add. Without them, none of it costs anything.

#[cfg(feature = "metrics")]
mod series;
mod timing;
#[cfg(feature = "trace-context")]
mod trace_context;

#[cfg(feature = "metrics")]
pub(crate) use self::series::{SAMPLE_INTERVAL, Series};
pub(crate) use self::timing::{Stopwatch, Timing};
