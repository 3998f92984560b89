//! `pulsix completions`: scripts for shells.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, console};

const EXAMPLES: &str = "\
Examples:
  pulsix completions bash > ~/.local/share/bash-completion/completions/pulsix
  pulsix completions zsh > ~/.zfunc/_pulsix
  pulsix completions fish > ~/.config/fish/completions/pulsix.fish";

/// Print a completion script for a shell
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell to print it for
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    // Into a buffer, since the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "pulsix", &mut script);
    Ok(console::print(String::from_utf8(script)?.trim_end())?)
}
