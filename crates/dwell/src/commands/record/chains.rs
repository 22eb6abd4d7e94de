//! The flags that keep one side of each call chain.

use dwell_record::Level;

/// A wait's kernel frames say what it waited for, and its user frames who did, so it keeps both.
#[derive(clap::Args)]
#[group(multiple = false, conflicts_with = "waits")]
pub struct ChainArgs {
    /// Leave the kernel's frames out of the stacks; samples in the kernel stay
    #[arg(long)]
    user_callchains: bool,

    /// Leave the program's frames out of the stacks; samples in user space stay
    #[arg(long, conflicts_with = "keep_stacks")]
    kernel_callchains: bool,
}

impl ChainArgs {
    pub fn only(&self) -> Option<Level> {
        self.user_callchains
            .then_some(Level::User)
            .or(self.kernel_callchains.then_some(Level::Kernel))
    }
}
