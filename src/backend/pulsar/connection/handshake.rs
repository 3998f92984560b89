//! From dialling to the broker's `Connected`.

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Route;
use crate::backend::ConnectionSettings;
use crate::backend::pulsar::errors::{refusal, unexpected};
use crate::backend::pulsar::wire::proto::{Command, CommandConnect, FeatureFlags};
use crate::backend::pulsar::wire::{DEFAULT_MAX_MESSAGE_SIZE, FRAME_PADDING, PROTOCOL_VERSION, frame};
use crate::backend::transport::{self, Stream};
use crate::{BoxError, Error, ErrorKind, Result};

const CLIENT_VERSION: &str = concat!("pulsix-", env!("CARGO_PKG_VERSION"));

/// A stream on which the broker has let the client in.
pub(super) struct Greeted {
    pub stream: Stream,
    /// What was read past the handshake.
    pub input: BytesMut,
    pub max_message_size: usize,
}

pub(super) async fn greet(route: &Route, settings: &ConnectionSettings) -> Result<Greeted> {
    let limit = settings.operation_timeout;
    tokio::time::timeout(limit, exchange(route)).await.unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Timeout, format!("{route} did not answer within operation_timeout ({limit:?})")))
    })
}

async fn exchange(route: &Route) -> Result<Greeted> {
    let mut stream = transport::dial(&route.address).await?;
    let mut input = BytesMut::with_capacity(1024);
    let connect = CommandConnect {
        client_version: CLIENT_VERSION.into(),
        protocol_version: Some(PROTOCOL_VERSION),
        proxy_to_broker_url: route.behind_proxy.as_ref().map(ToString::to_string),
        feature_flags: Some(FeatureFlags { supports_auth_refresh: Some(true), ..FeatureFlags::default() }),
        ..CommandConnect::default()
    };
    write(&mut stream, connect.into(), route).await?;
    loop {
        match read(&mut stream, &mut input, route).await? {
            Command::Connected(connected) => {
                let announced = usize::try_from(connected.max_message_size()).ok().filter(|&size| size > 0);
                return Ok(Greeted { stream, input, max_message_size: announced.unwrap_or(DEFAULT_MAX_MESSAGE_SIZE) });
            }
            Command::Error(error) => return Err(refusal(error.error, &error.message)),
            // Nothing but Connect may be sent yet.
            Command::Ping(_) => {}
            other => return Err(unexpected(&other)),
        }
    }
}

async fn write(stream: &mut Stream, command: Command, route: &Route) -> Result<()> {
    let mut output = Vec::new();
    frame::encode_command(command, &mut output);
    stream.write_all(&output).await.map_err(|cause| cut_off(route, cause))?;
    stream.flush().await.map_err(|cause| cut_off(route, cause))
}

async fn read(stream: &mut Stream, input: &mut BytesMut, route: &Route) -> Result<Command> {
    loop {
        let decoded = frame::decode(input, FRAME_PADDING * 10).map_err(|cause| {
            Error::new(ErrorKind::Protocol, format!("{route} does not speak Pulsar's binary protocol")).caused_by(cause)
        });
        if let Some(frame) = decoded? {
            return Ok(frame.command);
        }
        if stream.read_buf(input).await.map_err(|cause| cut_off(route, cause))? == 0 {
            return Err(cut_off(route, "it closed the connection; check the URL's scheme and port"));
        }
    }
}

fn cut_off(route: &Route, cause: impl Into<BoxError>) -> Error {
    Error::new(ErrorKind::Connection, format!("cannot connect to {route}")).caused_by(cause)
}
