//! Builds the examples, which `cargo test --test` does not.

use serde_json::Value;
use tokio::process::Command;

use super::{PATIENCE, within};

/// The path of the example's program, which is up to date.
pub async fn build_example(name: &str) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--all-features", "--example", name, "--message-format=json"]);
    // Build scripts that watch the variables which cargo sets for a test would run again.
    let is_cargos = |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|set| name.starts_with(set));
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_cargos)) {
        cargo.env_remove(name);
    }
    let output = cargo.current_dir(env!("CARGO_MANIFEST_DIR")).kill_on_drop(true).output();
    let output = within(PATIENCE * 15, output).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let reports = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().map(Result::unwrap);
    reports.filter_map(|report| report["executable"].as_str().map(str::to_owned)).last().unwrap()
}
