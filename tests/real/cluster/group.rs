//! `pulsix hosts` processes, and what they print.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::{eventually_some, signal, soon};

/// The longest lease of a [`Group`]'s members.
pub const LEASE: Duration = Duration::from_secs(4);

/// One `pulsix hosts`, killed on drop.
pub struct HostProcess {
    child: Child,
    lines: Arc<Mutex<Vec<(Instant, String)>>>,
    /// Empty for an observer.
    pub path: String,
}

impl HostProcess {
    fn spawn(url: &str, group: &str, lease: Duration, flags: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pulsix"));
        command.args(["hosts", url, group, "--lease", &format!("{}ms", lease.as_millis())]).args(flags);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let lines = Arc::new(Mutex::new(Vec::new()));
        let collected = lines.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = output.next_line().await {
                collected.lock().push((Instant::now(), line));
            }
        });
        Self { child, lines, path: String::new() }
    }

    async fn member(url: &str, group: &str, lease: Duration) -> Self {
        let mut member = Self::spawn(url, group, lease, &["--join"]);
        let (_, first) = eventually_some("the member prints", async || member.lines.lock().first().cloned()).await;
        first.strip_prefix("self ").unwrap().clone_into(&mut member.path);
        member
    }

    pub fn signal(&self, name: &str) {
        signal(self.child.id().unwrap(), name);
    }

    pub async fn exits_with_success(&mut self) -> bool {
        soon(self.child.wait()).await.unwrap().success()
    }

    /// The hosts of the lines that start with `event`, in order.
    pub fn printed(&self, event: &str) -> Vec<String> {
        let prefix = format!("{event} ");
        self.lines.lock().iter().filter_map(|(_, line)| line.strip_prefix(&prefix).map(str::to_owned)).collect()
    }

    /// Waits until `event` is the last thing that was printed of the host at `path`, and gives the time of that.
    pub async fn until(&self, event: &str, path: &str) -> Instant {
        let expected = format!("{event} {path}");
        eventually_some(&expected, async || {
            let lines = self.lines.lock();
            let (at, line) = lines.iter().rfind(|(_, line)| line.ends_with(path))?;
            (*line == expected).then_some(*at)
        })
        .await
    }
}

/// An observer and two members, all with different leases, that stay for a whole test.
pub struct Group {
    pub url: String,
    pub name: String,
    pub observer: HostProcess,
    members: [HostProcess; 2],
    /// The leaves that were meant to happen.
    left: Vec<String>,
}

impl Group {
    pub async fn start(url: &str, name: &str) -> Self {
        let observer = HostProcess::spawn(url, name, 10 * LEASE, &[]);
        let members =
            tokio::join!(HostProcess::member(url, name, LEASE), HostProcess::member(url, name, LEASE * 3 / 4));
        let group = Self { url: url.into(), name: name.into(), observer, members: members.into(), left: Vec::new() };
        for member in &group.members {
            group.until_all_print("join", &member.path).await;
        }
        group
    }

    /// Starts a further member, and waits until everyone has seen it.
    pub async fn add(&self, lease: Duration) -> HostProcess {
        let member = HostProcess::member(&self.url, &self.name, lease).await;
        self.until_all_print("join", &member.path).await;
        member
    }

    /// Gives the time at which the last of them did.
    pub async fn until_all_print(&self, event: &str, path: &str) -> Instant {
        let mut latest = None;
        for process in self.processes() {
            latest = latest.max(Some(process.until(event, path).await));
        }
        latest.unwrap()
    }

    /// Sends `member` a signal, and gives the time until everyone has printed its leave.
    pub async fn time_to_notice(&mut self, member: &HostProcess, signal: &str) -> Duration {
        let signalled = Instant::now();
        member.signal(signal);
        let taken = self.until_all_print("leave", &member.path).await - signalled;
        self.left.push(member.path.clone());
        for process in self.processes() {
            assert_eq!(process.printed("leave"), self.left, "a false leave");
        }
        taken
    }

    /// Waits out the longest time that a false leave could take to show, by having a host with twice the lease expire.
    /// That also proves that everyone still judges.
    pub async fn assert_no_false_leave(&mut self) {
        let sentinel = self.add(2 * LEASE).await;
        self.time_to_notice(&sentinel, "KILL").await;
    }

    fn processes(&self) -> impl Iterator<Item = &HostProcess> {
        self.members.iter().chain([&self.observer])
    }
}
