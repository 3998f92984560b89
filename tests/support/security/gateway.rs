//! A stand-in for Pulsar's proxy: it ends TLS, and sends each connection to the broker that its handshake names.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use rustls::ServerConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::listener::{Listener, Socket};

/// Decoded apart from the library's own definitions, so that a wrong field number would show.
#[derive(Message)]
struct BaseCommand {
    #[prost(message, tag = "2")]
    connect: Option<Connect>,
}

#[derive(Message)]
struct Connect {
    #[prost(string, optional, tag = "6")]
    proxy_to_broker_url: Option<String>,
}

#[derive(Default)]
struct Routes {
    /// From the `host:port` that a client names to the one that is dialled. Any other name is hung up on.
    known: HashMap<Option<String>, String>,
    asked_for: Vec<String>,
}

pub struct Gateway {
    scheme: &'static str,
    routes: Arc<Mutex<Routes>>,
    listener: Listener,
}

impl Gateway {
    /// The broker at `url` gets the connections that name it, or no broker.
    pub async fn start(url: &str, tls: Option<ServerConfig>) -> Self {
        let scheme = if tls.is_some() { "pulsar+ssl" } else { "pulsar" };
        let routes = Arc::new(Mutex::new(Routes::default()));
        routes.lock().known.insert(None, address(url));
        let shared = routes.clone();
        let listener = Listener::start(tls, move |client| forward(client, shared.clone())).await;
        let gateway = Self { scheme, routes, listener };
        gateway.route(url, url);
        gateway
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.listener.address)
    }

    /// Sends connections that name the broker at `advertised` to `url`.
    pub fn route(&self, advertised: &str, url: &str) {
        self.routes.lock().known.insert(Some(address(advertised)), address(url));
    }

    /// Whether a connection has named the broker at `url`.
    pub fn was_asked_for(&self, url: &str) -> bool {
        self.routes.lock().asked_for.contains(&address(url))
    }
}

fn address(url: &str) -> String {
    url.split_once("://").unwrap().1.to_owned()
}

async fn forward(mut client: Box<dyn Socket>, routes: Arc<Mutex<Routes>>) -> io::Result<()> {
    let size = u16::try_from(client.read_u32().await?).map_err(io::Error::other)?;
    let mut frame = vec![0; size.into()];
    client.read_exact(&mut frame).await?;
    let target = BaseCommand::decode(&frame[4..])?.connect.and_then(|connect| connect.proxy_to_broker_url);
    routes.lock().asked_for.extend(target.clone());
    let broker = routes.lock().known.get(&target).cloned().ok_or(io::ErrorKind::NotFound)?;

    let mut broker = TcpStream::connect(broker).await?;
    broker.set_nodelay(true)?;
    broker.write_all(&[&u32::from(size).to_be_bytes(), &frame[..]].concat()).await?;
    tokio::io::copy_bidirectional(&mut client, &mut broker).await.map(drop)
}
