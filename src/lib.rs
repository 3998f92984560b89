//! Producers and consumers for Apache Pulsar and NATS JetStream.
