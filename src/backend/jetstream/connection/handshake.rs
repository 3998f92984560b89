//! Opens a data connection: the server's INFO, our CONNECT, and the PONG that says it was accepted.

use bytes::BytesMut;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Hosts;
use crate::backend::address::Address;
use crate::backend::jetstream::wire::{Op, Parser, render};
use crate::backend::transport::{self, Stream};
use crate::{Error, ErrorKind, Result};

/// What a server says of itself.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServerInfo {
    pub max_payload: usize,
    pub connect_urls: Vec<String>,
    headers: bool,
    tls_required: bool,
}

/// A connection that the server has accepted.
pub struct Accepted {
    pub address: Address,
    pub stream: Stream,
    pub info: ServerInfo,
    /// What was read beyond the handshake.
    pub unread: BytesMut,
}

/// `name` shows in the server's monitoring. The caller bounds the time.
pub async fn handshake(hosts: &Hosts, address: Address, name: &str) -> Result<Accepted> {
    let mut stream = transport::dial(&address).await?;
    let mut unread = BytesMut::new();
    let info: ServerInfo = match read_op(&mut stream, &mut unread, &address).await? {
        Op::Info(json) => serde_json::from_slice(&json).ok(),
        Op::Err(text) => return Err(server_error(&address, &text)),
        _ => None,
    }
    .ok_or_else(|| Error::new(ErrorKind::Protocol, format!("{address} is not a NATS server")))?;
    if !info.headers {
        return Err(Error::unsupported(format!(
            "{address} has no message headers; it takes nats-server 2.10 or later"
        )));
    }
    if hosts.tls || info.tls_required {
        return Err(Error::unsupported(format!("{address} needs TLS, which this build does not have for NATS")));
    }

    let connect = json!({
        "name": name, "lang": "rust", "version": env!("CARGO_PKG_VERSION"), "protocol": 1,
        "verbose": false, "pedantic": false, "echo": true, "headers": true, "no_responders": true,
    });
    write(&mut stream, format!("CONNECT {connect}\r\nPING\r\n").as_bytes(), &address).await?;
    hosts.learn(&info.connect_urls);
    loop {
        match read_op(&mut stream, &mut unread, &address).await? {
            Op::Pong => return Ok(Accepted { address, stream, info, unread }),
            Op::Ping => write(&mut stream, render::PONG, &address).await?,
            Op::Err(text) => return Err(server_error(&address, &text)),
            Op::Info(json) => learn(hosts, &json),
            Op::Ok | Op::Message(_) => {}
        }
    }
}

/// Follows a later INFO, which a server sends when its cluster changes.
pub fn learn(hosts: &Hosts, info: &[u8]) {
    hosts.learn(&serde_json::from_slice::<ServerInfo>(info).unwrap_or_default().connect_urls);
}

/// The error for an `-ERR` line.
pub fn server_error(address: &Address, text: &str) -> Error {
    let says = |words| text.to_ascii_lowercase().contains(words);
    let kind = if says("permissions violation") {
        ErrorKind::Authorization
    } else if says("authorization violation") || says("authentication revoked") {
        ErrorKind::Authentication
    } else {
        ErrorKind::Connection
    };
    Error::new(kind, format!("{address} said: {text}"))
}

pub fn broken(address: &Address, cause: impl Into<crate::BoxError>) -> Error {
    Error::new(ErrorKind::Connection, format!("lost the connection to {address}")).caused_by(cause)
}

async fn write(stream: &mut Stream, bytes: &[u8], address: &Address) -> Result<()> {
    stream.write_all(bytes).await.map_err(|cause| broken(address, cause))?;
    stream.flush().await.map_err(|cause| broken(address, cause))
}

async fn read_op(stream: &mut Stream, buffer: &mut BytesMut, address: &Address) -> Result<Op> {
    loop {
        if let Some(op) = Parser::new(0).next(buffer)? {
            return Ok(op);
        }
        buffer.reserve(1024);
        if stream.read_buf(buffer).await.map_err(|cause| broken(address, cause))? == 0 {
            return Err(broken(address, "the server closed it"));
        }
    }
}
