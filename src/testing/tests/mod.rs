//! The broker, driven over its socket by a scripted peer, without any async runtime.

mod conformance;
mod delivery;
mod faults;
mod hooks;
mod lifecycle;
mod peer;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::Duration;

use self::peer::Peer;
use super::{Broker, BrokerBuilder};

const PATIENCE: Duration = Duration::from_secs(60);
const FOREVER: Duration = Duration::MAX;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// A broker, and a peer that has shaken hands with it.
fn start(builder: BrokerBuilder) -> (Broker, Peer) {
    let broker = block_on(builder.start()).unwrap();
    let peer = Peer::connect(broker.url());
    (broker, peer)
}

#[track_caller]
fn wait(broker: &Broker, condition: impl FnMut(&Broker) -> bool) {
    block_on(broker.wait_until(PATIENCE, condition)).unwrap();
}
