//! Shell completions and man pages.

use std::fs;
use std::process::Command;

use crate::support::*;

#[test]
fn bash_completes_a_flag_of_a_command() {
    let dir = tempfile::tempdir().unwrap();
    let script = dir.path().join("script");
    fs::write(&script, success(&run(&["completions", "Bash"]))).unwrap();
    let press_tab = r#"source "$0"; COMP_WORDS=(flintwire shuffle-service --sta) COMP_CWORD=2
        _flintwire flintwire --sta shuffle-service; echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    let completed = bash.args(["-c", press_tab]).arg(script).output().unwrap();
    assert_eq!(success(&completed), "--state-dir\n");
}

#[test]
fn each_command_has_a_man_page() {
    let dir = tempfile::tempdir().unwrap();
    success(&run(&["man-pages", dir.path().to_str().unwrap()]));
    let page = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    assert!(page("flintwire.1").contains(r"flintwire\-shuffle\-service(1)"));
    assert!(page("flintwire-shuffle-apps-remove.1").contains(r"\-\-delete\-files"));
}
