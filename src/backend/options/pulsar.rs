//! Options that only Apache Pulsar has. Setting one on another backend is an error when the handle is built.

/// How a producer compresses its batches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// LZ4: the fastest.
    Lz4,
    /// zlib.
    Zlib,
    /// Zstandard: the smallest.
    Zstd,
    /// Snappy.
    Snappy,
}

/// Whether a producer shares its topic with other producers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AccessMode {
    /// Beside any others that share.
    #[default]
    Shared,
    /// Alone. Creation fails if the topic has another producer.
    Exclusive,
    /// Alone. Creation waits, without a deadline, until the others have gone.
    WaitForExclusive,
    /// Alone. The others are evicted, and end with [`ErrorKind::Fenced`](crate::ErrorKind::Fenced).
    ExclusiveWithFencing,
}

/// What [`ProducerBuilder::pulsar`](crate::producer::ProducerBuilder::pulsar) sets.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct ProducerOptions {
    pub(crate) compression: Compression,
    pub(crate) chunking: bool,
    pub(crate) access_mode: AccessMode,
}

impl ProducerOptions {
    /// Sets the codec. A batch that would not shrink is sent as it is.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// Splits a message that exceeds the broker's size limit into chunks, which consumers put together again.
    /// It needs a persistent topic, and works beside batching.
    pub fn chunking(mut self, enabled: bool) -> Self {
        self.chunking = enabled;
        self
    }

    /// Sets whether other producers may use the topic.
    pub fn access_mode(mut self, mode: AccessMode) -> Self {
        self.access_mode = mode;
        self
    }
}
