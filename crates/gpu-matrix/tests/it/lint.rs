//! actionlint, with shellcheck, on every workflow that the other tests generate.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Output},
};

use serde_json::json;

use crate::{
    fixtures::{self, MatrixFixture},
    release,
};

/// The self-hosted labels of the fixtures and the manual. actionlint refuses any other.
const LABELS: [&str; 5] = ["gpu-sm*", "a", "a100", "bastion", "t4"];

fn programs() -> PathBuf {
    let tools = std::env::var_os("GPU_TEST_TOOLS")
        .expect("GPU_TEST_TOOLS must name a folder with actionlint and shellcheck in bin/");
    std::path::absolute(PathBuf::from(tools).join("bin")).unwrap()
}

fn actionlint(workflow: &str) -> Output {
    let bin = programs();
    let folder = tempfile::tempdir().unwrap();
    let config = json!({ "self-hosted-runner": { "labels": LABELS } });
    fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
    fs::write(folder.path().join("gpu.yml"), workflow).unwrap();
    Command::new(bin.join("actionlint"))
        .arg("-shellcheck")
        .arg(bin.join("shellcheck"))
        .args(["-config-file", "config.yml", "gpu.yml"])
        .current_dir(&folder)
        .output()
        .expect("actionlint must be in bin/ of GPU_TEST_TOOLS")
}

#[test]
#[ignore = "needs actionlint and shellcheck in GPU_TEST_TOOLS"]
fn actionlint_and_shellcheck_accept_every_workflow() {
    // actionlint says nothing when it cannot find shellcheck, so first give it something to find.
    let unquoted = MatrixFixture::plain().workflow().replace("\"$MATRIX_ARCH\"", "$MATRIX_ARCH");
    let control = actionlint(&unquoted);
    assert!(String::from_utf8_lossy(&control.stdout).contains("SC2086"), "{control:?}");

    for workspace in fixtures::all() {
        let Output { status, stdout, stderr } = actionlint(&workspace.workflow());
        let said = String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned();
        assert!(status.success(), "{said}\n{}", workspace.manifest);
    }
}

#[test]
#[ignore = "needs actionlint and shellcheck in GPU_TEST_TOOLS"]
fn actionlint_and_shellcheck_accept_the_release_workflow() {
    let mut shellcheck = Command::new(programs().join("shellcheck"));
    shellcheck.arg(".github/scripts/stamp.sh").current_dir(release::ROOT);
    for output in [actionlint(release::WORKFLOW), shellcheck.output().unwrap()] {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
}
