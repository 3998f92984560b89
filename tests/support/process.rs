//! Server processes that a test owns, and ports for them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::repository_path;

/// Long enough for a first start, which downloads or builds the server.
const START_LIMIT: Duration = Duration::from_secs(600);

/// A loopback port that nothing listens on, and that no other test is given while this process lives.
pub fn free_port() -> u16 {
    free_ports(1)
}

/// The first of `count` consecutive ports like [`free_port`]'s.
pub fn free_ports(count: u16) -> u16 {
    // Holding the UDP port of the same number keeps other test processes off, also while a server restarts.
    let claim = |port| {
        let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| claim)
    };
    for _ in 0..1000 {
        // Below the ephemeral range, so that no outgoing connection takes one meanwhile.
        let first = fastrand::u16(25_000..32_000);
        if let Some(claims) = (first..first + count).map(claim).collect::<Option<Vec<_>>>() {
            claims.leak();
            return first;
        }
    }
    panic!("found no {count} free ports in a row");
}

/// Sends the signal `name`, such as `INT`, to a process that this test started.
pub fn signal(pid: u32, name: &str) {
    let status = Command::new("sh").arg("-c").arg(format!("kill -s {name} {pid}")).status().unwrap();
    assert!(status.success(), "could not send {name} to process {pid}");
}

/// A script of `tests/servers`, running on a temporary folder. Dropping it kills the server and removes the folder.
pub struct Process {
    command: Command,
    child: Child,
    folder: TempDir,
}

impl Process {
    /// Runs `script DIR arguments...`. The script must `exec` its server, so that signals reach that.
    pub fn spawn(script: &str, arguments: &[String], environment: &[(&str, &str)]) -> Self {
        let folder = tempfile::Builder::new().prefix("pulsix-server-").tempdir().unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = Command::new(repository_path("tests/servers").join(script));
        command.arg(folder.path()).args(arguments).envs(environment.iter().copied());
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = command.spawn().unwrap();
        Self { command, child, folder }
    }

    /// Polls `is_ready` until it holds, and panics with the log if the server ends first.
    pub async fn wait_until(&mut self, mut is_ready: impl AsyncFnMut() -> bool) {
        let started = Instant::now();
        while !is_ready().await {
            if self.child.try_wait().unwrap().is_some() || started.elapsed() > START_LIMIT {
                panic!("{:?} did not start:\n{}", self.command, self.log_tail());
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Ends the server at once, as `kill -9` does.
    pub fn kill(&mut self) {
        // Both fail only for a process that is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills the server if it still runs, and runs it again on the same folder and ports.
    pub fn respawn(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }

    /// Sends the server the signal `name`.
    pub fn signal(&self, name: &str) {
        signal(self.child.id(), name);
    }

    /// The folder with the server's data and its `log`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn log_tail(&self) -> String {
        let log = fs::read(self.folder().join("log")).unwrap_or_default();
        String::from_utf8_lossy(&log[log.len().saturating_sub(4000)..]).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
