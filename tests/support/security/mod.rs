//! What the tests of TLS and credentials share: keys made on the spot, and stand-ins for a proxy and a token server.

#![allow(dead_code, unused_imports, reason = "each test binary uses a different part")]

mod gateway;
mod keys;
mod listener;
mod token_server;

use std::error::Error as _;

pub use gateway::Gateway;
pub use keys::Keys;
use pulsix::{ClientBuilder, Error, ErrorKind};
pub use token_server::TokenServer;

use crate::support::{PATIENCE, soon};

/// Part of the secrets that tests make up, so that a leak is easy to find.
pub const SECRET: &str = "hunter2";

/// Connects, and expects an error of `kind` that says `words`, long before the timeout and with no secret in it.
pub async fn fails(builder: ClientBuilder, kind: ErrorKind, words: &str) -> Error {
    let mut shown = format!("{builder:?}");
    let error = soon(builder.operation_timeout(PATIENCE * 10).connect()).await.expect_err(words);
    assert!(error.kind() == kind && error.to_string().contains(words), "expected {kind:?} and {words:?}: {error:?}");
    shown += &format!("{error:?}");
    shown.extend(std::iter::successors(error.source(), |cause| (*cause).source()).map(|cause| format!("{cause:?}")));
    assert_hidden(&shown, &[]);
    error
}

/// Like [`fails`], with the kind of every wrong credential and certificate.
pub async fn is_refused(builder: ClientBuilder, words: &str) {
    fails(builder, ErrorKind::Authentication, words).await;
}

/// Checks `text` for [`SECRET`], any JWT or PEM key, and `others`.
#[track_caller]
pub fn assert_hidden(text: &str, others: &[&str]) {
    for secret in [SECRET, "eyJ0eXAi", "PRIVATE KEY"].iter().chain(others) {
        let line = text.lines().find(|line| line.contains(secret));
        assert_eq!(line, None, "a secret is shown");
    }
}

/// Has the command send one message with every log turned up. Checks the exit code, and gives all that it printed.
#[cfg(feature = "cli")]
pub async fn produce_traced(url: &str, flags: &[&str], code: i32) -> String {
    let mut input = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut input, b"paid\n").unwrap();
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_pulsix"));
    command.args(["produce", url, "traced"]).arg(input.path()).args(flags).env("RUST_LOG", "trace").kill_on_drop(true);
    let output = soon(command.output()).await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{flags:?}: {printed}");
    assert!(code != 0 || printed.contains("connected"), "nothing was traced: {printed}");
    printed
}
