//! What the static binary must do on every kernel. `scripts/check-kernels` runs these once for each,
//! and names the kernel, the binary and the architecture in the environment.

mod bare_root;
mod features;

use dwell_testkit::Arch;

fn arch() -> Arch {
    match std::env::var("DWELL_GUEST_ARCH").as_deref() {
        Ok("aarch64") => Arch::Aarch64,
        Ok("x86_64") | Err(_) => Arch::X86_64,
        Ok(other) => panic!("there is no guest for {other}"),
    }
}
