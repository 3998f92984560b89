//! The jetstream backend.

use std::sync::Arc;

use super::{Backend, ConnectionSettings, ServiceUrl};
use crate::{Error, Result};

pub(super) async fn connect(_url: ServiceUrl, _settings: ConnectionSettings) -> Result<Arc<dyn Backend>> {
    Err(Error::unsupported("this backend is not built yet"))
}
