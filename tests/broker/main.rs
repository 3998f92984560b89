//! The embedded broker as its users meet it: under this client, and under Pulsar's official ones.
//!
//! Its protocol and each of its faults are tested beside its code, in `src/testing/tests`.

#[path = "../support/mod.rs"]
mod support;

mod extremes;
mod official;
