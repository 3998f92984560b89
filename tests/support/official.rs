//! Runs Pulsar's official clients, through the programs of `tests/interop`. The README there lists their options.

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{repository_path, within};

/// Long enough for a first run, which compiles the Java or Go program.
const RUN_LIMIT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
pub enum Official {
    Python,
    Java,
    Go,
}

impl Official {
    /// Stores `records`, such as `{"key":"a","value":"b"}`, and returns `{"partition":N}` for each.
    pub async fn produce(self, url: &str, topic: &str, options: &[&str], records: &[Value]) -> Vec<Value> {
        self.run(&[&["produce", url, topic], options].concat(), records).await
    }

    /// Reads `topic` from its start, until `--count` or `--idle-exit` in `options` says to stop.
    pub async fn consume(self, url: &str, topic: &str, options: &[&str]) -> Vec<Value> {
        self.run(&[&["consume", url, topic], options].concat(), &[]).await
    }

    /// Runs the program with `input` as JSON lines, and returns the lines that it prints. Panics if it fails.
    pub async fn run(self, arguments: &[&str], input: &[Value]) -> Vec<Value> {
        let mut command = self.command();
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));

        let mut stdin = child.stdin.take().unwrap();
        let lines = json_lines(input);
        // A failed write means that the program has ended, and its own report says more.
        let feed = async move { stdin.write_all(lines.as_bytes()).await.ok() };
        let (_, output) = within(RUN_LIMIT, async { tokio::join!(feed, child.wait_with_output()) }).await;

        let output = output.unwrap();
        assert!(output.status.success(), "{self:?} {arguments:?}:\n{}", String::from_utf8_lossy(&output.stderr));
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
    }

    /// The program without arguments, killed on drop.
    pub fn command(self) -> Command {
        match self {
            Self::Python => Self::python("python_client.py"),
            Self::Java => Self::launcher("java-client"),
            Self::Go => Self::launcher("go-client"),
        }
    }

    fn launcher(script: &str) -> Command {
        let mut command = Command::new(repository_path("tests/interop").join(script));
        command.kill_on_drop(true);
        command
    }

    /// A script of `tests/interop`, run by the Python that has the official clients, and killed on drop.
    pub fn python(script: &str) -> Command {
        let mut command = Command::new(std::env::var_os("PULSIX_TEST_PYTHON").unwrap_or_else(|| "python3".into()));
        command.arg(repository_path("tests/interop").join(script)).kill_on_drop(true);
        command
    }
}

/// One line of JSON for each record.
pub fn json_lines<'a>(records: impl IntoIterator<Item = &'a Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}
