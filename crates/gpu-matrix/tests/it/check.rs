//! What `--check` says about a real workflow.

use gpu_matrix::check;

use crate::fixtures::MatrixFixture;

#[test]
fn an_edit_fails_with_a_diff() {
    let workflow = MatrixFixture::plain().workflow();
    let edited = workflow.replace("contents: read", "contents: write");
    let error = check("gpu.yml", Some(&edited), &workflow).unwrap_err();
    assert_eq!(error.kind.exit_code(), 1);
    insta::assert_snapshot!(error);
}
