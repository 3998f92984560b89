//! The byte stream under every connection.

use tokio::net::TcpStream;

use super::address::Address;
use crate::{Error, ErrorKind, Result};

/// A connected stream. Use it only through `AsyncRead` and `AsyncWrite`, flushing included.
pub(crate) type Stream = TcpStream;

/// Opens a stream to `address`. The caller bounds the time.
pub(crate) async fn dial(address: &Address) -> Result<Stream> {
    let connect = async {
        let stream = TcpStream::connect((address.host.as_str(), address.port)).await?;
        stream.set_nodelay(true)?;
        std::io::Result::Ok(stream)
    };
    connect
        .await
        .map_err(|cause| Error::new(ErrorKind::Connection, format!("cannot connect to {address}")).caused_by(cause))
}
