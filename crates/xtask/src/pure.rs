//! The tests of the crates that need no PostgreSQL, on this machine and on an emulated Arm one.

use anyhow::Result;
use xshell::{Cmd, cmd};

use crate::step;
use crate::toolchain::Toolchain;

const CRATES: [&str; 6] = ["rank", "tune", "quant", "store", "bound", "topk"];

const ARM: &str = "aarch64-unknown-linux-gnu";
/// 1.94 is the newest Rust that conda-forge has with a standard library for Arm.
const ARM_TOOLS: [&str; 5] = [
    "rust ==1.94.0",
    "rust-std-aarch64-unknown-linux-gnu ==1.94.0",
    "gcc_impl_linux-aarch64 ==14.3.0",
    "sysroot_linux-aarch64 ==2.28",
    "qemu-execve-aarch64 ==10.2.2",
];

fn cargo_test(tools: &Toolchain) -> Cmd<'_> {
    cmd!(tools.shell, "cargo test --release").args(CRATES.map(|name| format!("--package={name}")))
}

pub fn test(tools: &Toolchain) -> Result<()> {
    step("Testing the crates that need no server");
    Ok(cargo_test(tools).run()?)
}

/// Shows that stored formats are the same on 64-bit Arm, and runs its NEON kernels.
pub fn test_on_arm(tools: &Toolchain) -> Result<()> {
    if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        eprintln!("SKIPPED: the emulated Arm tests, which need x86-64 Linux");
        return Ok(());
    }
    let prefix = tools.packages("arm", &ARM_TOOLS)?;
    step("Testing the same crates for 64-bit Arm, under qemu");
    let variable = |name| format!("CARGO_TARGET_{}_{name}", ARM.to_uppercase().replace('-', "_"));
    let libgcc = prefix.join("lib/gcc/aarch64-conda-linux-gnu/14.3.0");
    cargo_test(tools)
        .args(["--target", ARM, "--target-dir", "target/arm", "--ignore-rust-version", "--tests"])
        .env("RUSTC", prefix.join("bin/rustc"))
        .env(variable("LINKER"), prefix.join("bin/aarch64-conda-linux-gnu-gcc"))
        .env(variable("RUNNER"), prefix.join("bin/qemu-execve-aarch64"))
        .env("QEMU_LD_PREFIX", prefix.join("aarch64-conda-linux-gnu/sysroot"))
        .env("QEMU_SET_ENV", format!("LD_LIBRARY_PATH={}", libgcc.display()))
        // A common server core. qemu's default one has pointer authentication, which is slow to emulate.
        .env("QEMU_CPU", "neoverse-n1")
        .run()?;
    Ok(())
}
