//! `--kubernetes` outside a cluster. deploy/tests/kubernetes.py has a real API server.

use crate::support::*;

/// With the feature it lacks credentials, and otherwise the client.
#[test]
fn a_service_that_could_never_ask_the_api_server_does_not_start() {
    let dir = tempfile::tempdir().unwrap();
    let start = |flags: &[&str]| {
        flintwire(&[
            "shuffle-service",
            "--listen=0",
            "--root=.",
            "--state-dir=state",
        ])
        .args(flags)
        .current_dir(&dir)
        .env("KUBECONFIG", "missing")
        .env_remove("KUBERNETES_SERVICE_HOST")
        .output()
        .unwrap()
    };
    assert_failure(&start(&["--kubernetes"]), 1, "--kubernetes needs");
    let checked = start(&["--kubernetes", "--check"]).stdout;
    assert!(String::from_utf8_lossy(&checked).contains("error: --kubernetes needs"));
    let too_often = start(&["--kubernetes", "--kubernetes-interval=0s"]);
    assert_failure(&too_often, 2, "the least is 100ms");
}
