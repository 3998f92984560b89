//! Ctrl-C and SIGTERM: the first asks the command to close, and the second quits.

use std::io;

use tokio::sync::watch;

/// Tells whether the user has asked the command to end.
#[derive(Debug, Clone)]
pub struct Interrupt(watch::Receiver<bool>);

impl Interrupt {
    /// Takes over the signals. They get a thread of their own, so that they work however busy the command is.
    pub fn listen() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = runtime.block_on(async { Signals::new() })?;
        let (request, requested) = watch::channel(false);
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            runtime.block_on(signals.next());
            request.send_replace(true);
            runtime.block_on(signals.next());
            std::process::exit(1);
        })?;
        Ok(Self(requested))
    }

    /// Waits for the first signal, which may have come already.
    pub async fn requested(&self) {
        // The sender lives as long as the process.
        let _ = self.0.clone().wait_for(|requested| *requested).await;
    }

    /// Runs `work` unless a signal comes first, in which case it is dropped.
    pub async fn unless_requested<F: Future>(&self, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            output = work => Some(output),
        }
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
