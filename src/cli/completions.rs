//! `ringmq completions` prints a completion script for a shell.

use super::failure::Outcome;
use super::{Ringmq, output};
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(ringmq completions bash)
  ringmq completions zsh > ~/.zfunc/_ringmq
  ringmq completions fish > ~/.config/fish/completions/ringmq.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Outcome {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Ringmq::command(), "ringmq", &mut script);
        output::raw(&script)
    }
}
