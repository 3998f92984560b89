//! A loopback port, with or without TLS, that hands each connection to a function.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// Ends with its connections on drop.
pub struct Listener {
    pub address: SocketAddr,
    _task: JoinSet<()>,
}

impl Listener {
    pub async fn start<F>(
        tls: Option<ServerConfig>,
        serve: impl Fn(Box<dyn Socket>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<()>> + Send,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let (acceptor, serve) = (tls.map(|config| TlsAcceptor::from(Arc::new(config))), Arc::new(serve));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let (acceptor, serve) = (acceptor.clone(), serve.clone());
                connections.spawn(async move {
                    socket.set_nodelay(true)?;
                    let socket: Box<dyn Socket> = match acceptor {
                        Some(acceptor) => Box::new(acceptor.accept(socket).await?),
                        None => Box::new(socket),
                    };
                    serve(socket).await
                });
            }
        });
        Self { address, _task: task }
    }
}
