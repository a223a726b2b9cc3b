//! Which package owns a copy, and the command that would put it back.

use gpu_probe::{Prober, libraries::PackageManager, snapshot::Snapshot};
use libtest_mimic::Trial;

use crate::{
    fakes::{self, Fake, Wheel},
    sandbox::{Sandbox, assert_has, link},
};

const SITE: &str = "venv/lib/python3.12/site-packages";

pub(crate) fn trials() -> Vec<Trial> {
    trials![
        pip_owns_a_wheels_copy_even_if_it_aborts,
        of_two_wheels_with_one_file_the_one_that_wrote_it_owns_it,
        a_pip_folder_with_no_interpreter_gets_a_command,
        a_conda_package_gets_a_conda_command,
        a_debian_package_gets_an_apt_command,
        an_rpm_package_gets_a_dnf_command,
        a_file_that_nobody_owns_gets_no_command,
    ]
}

fn unpack(sandbox: &Sandbox, site: &str, name: &str, library: Fake) {
    Wheel { name, version: "7.1.0", libraries: &[library], requires: &[] }
        .unpack(&sandbox.path(site));
}

/// What restoring says once the one copy has been removed.
fn advice(sandbox: &Sandbox, prober: &Prober) -> String {
    let snapshot = Snapshot::take(prober, &[]).unwrap();
    std::fs::remove_file(sandbox.only_copy(prober).path).unwrap();
    sandbox.machine_error(snapshot.restore(prober, &[], |owner| panic!("reinstalled {owner}")))
}

fn pip_owns_a_wheels_copy_even_if_it_aborts() {
    let sandbox = Sandbox::new();
    unpack(&sandbox, SITE, "nvidia-nccl-cu12", Fake::nccl("7.1.0", "12.9").on_load(fakes::ABORT));
    let python = sandbox.path("venv/bin/python3.12");
    fakes::script(&python, "");
    let owner = sandbox.only_copy(&sandbox.prober(&[])).owner.unwrap();
    assert_eq!(owner.to_string(), "pip nvidia-nccl-cu12 7.1.0");
    assert_eq!(
        owner.manager,
        PackageManager::Pip { site: sandbox.path(SITE), python: Some(python) }
    );
}

fn of_two_wheels_with_one_file_the_one_that_wrote_it_owns_it() {
    let sandbox = Sandbox::new();
    unpack(&sandbox, SITE, "nvidia-nccl-cu13", Fake::nccl("7.1.0", "13.0").on_load(""));
    unpack(&sandbox, SITE, "nvidia-nccl-cu12", Fake::nccl("7.1.0", "12.9"));
    assert_eq!(sandbox.only_copy(&sandbox.prober(&[])).owner.unwrap().name, "nvidia-nccl-cu12");
}

fn a_pip_folder_with_no_interpreter_gets_a_command() {
    let sandbox = Sandbox::new();
    unpack(&sandbox, "my deps", "nvidia-nccl-cu12", Fake::nccl("7.1.0", "12.9"));
    let prober = sandbox.prober(&[]).envs([("PYTHONPATH", sandbox.path("my deps"))]);
    assert_has(&advice(&sandbox, &prober), "--target 'my deps' 'nvidia-nccl-cu12==7.1.0'`");
}

fn a_conda_package_gets_a_conda_command() {
    let sandbox = Sandbox::new();
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("conda/lib"));
    for (name, file) in [("a-plugin", "lib/libnccl.so.7.txt"), ("nccl", "lib/libnccl.so.7")] {
        let record = serde_json::json!({
            "name": name, "version": "7.1.0.1", "build": "h1_0", "files": [file],
        });
        fakes::write(&sandbox.path(&format!("conda/conda-meta/{name}.json")), &record.to_string());
    }
    assert_has(
        &advice(&sandbox, &sandbox.prober(&[])),
        "run `conda install --no-deps --force-reinstall --prefix conda 'nccl=7.1.0.1=h1_0'`",
    );
}

fn a_debian_package_gets_an_apt_command() {
    let sandbox = Sandbox::new();
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("lib"));
    let answers = r#"case "$1 $3" in
        --search*) echo "diversion by other from: $2"; echo "libnccl7:amd64: $2" ;;
        "--show libnccl7:amd64") echo "libnccl7 7.1.0-1+cuda12.9" ;;
    esac"#;
    fakes::script(&sandbox.path("bin/dpkg-query"), answers);
    assert_has(
        &advice(&sandbox, &sandbox.prober(&["lib"])),
        "run `sudo apt-get install --reinstall --allow-downgrades 'libnccl7=7.1.0-1+cuda12.9'`",
    );
}

fn an_rpm_package_gets_a_dnf_command() {
    let sandbox = Sandbox::new();
    Fake::nccl("7.1.0", "12.9").build(&sandbox.path("lib"));
    fakes::script(&sandbox.path("bin/rpm"), "echo libnccl 7.1.0-1");
    assert_has(
        &advice(&sandbox, &sandbox.prober(&["lib"])),
        "run `sudo dnf install libnccl-7.1.0-1`",
    );
}

fn a_file_that_nobody_owns_gets_no_command() {
    let sandbox = Sandbox::new();
    link(
        Fake::nccl("7.1.0", "12.9").build(&sandbox.path("opt")),
        &sandbox.path("lib/libnccl.so.7"),
    );
    fakes::script(&sandbox.path("bin/rpm"), "echo file $5 is not owned by any package; exit 1");
    assert_has(&advice(&sandbox, &sandbox.prober(&["lib"])), "put lib/libnccl.so.7 back by hand");
}
