//! Gives the program the commit that it is built from, as `FLINTWIRE_COMMIT`. A build outside git can
//! set that variable itself.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=FLINTWIRE_COMMIT");
    let commit = env::var("FLINTWIRE_COMMIT").ok().or_else(|| {
        // An unpacked crate may lie in some other project's repository.
        git(&["ls-files", "--error-unmatch", "Cargo.toml"])?;
        let history = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
        if Path::new(&history).exists() {
            println!("cargo::rerun-if-changed={history}");
        }
        git(&["rev-parse", "--short=12", "HEAD"])
    });
    println!(
        "cargo::rustc-env=FLINTWIRE_COMMIT={}",
        commit.as_deref().unwrap_or("unknown")
    );
}

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().into())
}
