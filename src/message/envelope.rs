//! Everything about an outgoing message except its value.

use std::time::{Duration, SystemTime};

use compact_str::CompactString;

/// Rare fields are boxed, so that a plain or keyed message is small and allocates nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub key: Option<CompactString>,
    pub tag: u64,
    pub extras: Option<Box<Extras>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    pub key_is_base64: bool,
    pub ordering_key: Option<Box<[u8]>>,
    pub properties: Vec<(String, String)>,
    pub event_time: Option<SystemTime>,
    pub deliver_at: Option<DeliverAt>,
    pub sequence_id: Option<u64>,
    pub transaction: Option<TransactionId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeliverAt {
    Time(SystemTime),
    Delay(Duration),
}

/// Names a transaction to the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct TransactionId {
    pub coordinator: u64,
    pub number: u64,
}

static NO_EXTRAS: Extras = Extras {
    key_is_base64: false,
    ordering_key: None,
    properties: Vec::new(),
    event_time: None,
    deliver_at: None,
    sequence_id: None,
    transaction: None,
};

impl Envelope {
    #[inline]
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    #[inline]
    pub fn extras(&self) -> &Extras {
        self.extras.as_deref().unwrap_or(&NO_EXTRAS)
    }

    pub fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// What decides a message's order among others: the ordering key, or else the key.
    #[inline]
    pub fn order_key(&self) -> Option<&[u8]> {
        self.extras().ordering_key.as_deref().or(self.key().map(str::as_bytes))
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.extras().properties.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }
}

impl Extras {
    pub fn set_property(&mut self, name: String, value: String) {
        match self.properties.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = value,
            None => self.properties.push((name, value)),
        }
    }
}

impl DeliverAt {
    /// Milliseconds since 1970, with `now` as the start of a delay.
    pub fn epoch_millis(self, now: SystemTime) -> u64 {
        match self {
            Self::Time(time) => crate::time::epoch_millis(time),
            Self::Delay(delay) => crate::time::epoch_millis(now + crate::time::bounded(delay)),
        }
    }
}
