//! Options that only one backend has. They are plain data, and exist whichever backends are compiled in.

pub mod jetstream;
pub mod pulsar;
