//! The backpressure lab. It lives in the `pulsix` command, which this runs.
//!
//! ```text
//! cargo bench --features cli --bench backpressure                     # every scenario, with a report
//! cargo bench --features cli --bench backpressure -- stalled --json   # the arguments of `pulsix bench`
//! ```

use std::process::{Command, ExitCode};

const REPORT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/backpressure.html");

fn main() -> std::io::Result<ExitCode> {
    let (from_cargo, arguments): (Vec<_>, Vec<_>) = std::env::args_os().skip(1).partition(|given| given == "--bench");
    let mut lab = Command::new(env!("CARGO_BIN_EXE_pulsix"));
    lab.arg("bench");
    match (from_cargo.is_empty(), arguments.is_empty()) {
        // `cargo test` has its own tests of the lab.
        (true, _) => return Ok(ExitCode::SUCCESS),
        (false, true) => lab.args(["all", "--report", REPORT]),
        (false, false) => lab.args(arguments),
    };
    Ok(if lab.status()?.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
