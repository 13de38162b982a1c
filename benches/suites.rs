//! `cargo bench [-- SUITE… FLAGS…]` is `wgsparse bench [SUITE… FLAGS…]`.

use std::process::{Command, ExitCode};

fn main() -> std::io::Result<ExitCode> {
    let (ours, arguments): (Vec<_>, Vec<_>) = std::env::args_os().skip(1).partition(|word| word == "--bench");
    // `cargo test --all-targets` runs this too, without the flag.
    if ours.is_empty() {
        eprintln!("the suites run under `cargo bench`");
        return Ok(ExitCode::SUCCESS);
    }
    let status = Command::new(env!("CARGO_BIN_EXE_wgsparse")).arg("bench").args(arguments).status()?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
