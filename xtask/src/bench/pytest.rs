//! What watching adds to a pytest run of many short tests, on the driver double.

use anyhow::Result;
use xshell::cmd;

use super::{overheads::compare, setup::Benchmark};
use crate::tools;

const TESTS: &str = "import pytest, scaling

@pytest.mark.parametrize('factor', range(1000))
def test_scales(factor):
    assert scaling.scale([1, 2], factor) == [factor, 2 * factor]
";

pub(super) fn run(bench: &Benchmark<'_>) -> Result<()> {
    let (sh, command, folder) = (bench.sh, &bench.command, bench.empty_folder("pytest")?);
    crate::extension_bundle(sh, command, &folder.join("bundle.tgz"), &[])?;
    let (doubles, tests) = (bench.repository.join("tests/doubles"), folder.join("test_many.py"));
    let mut driver = sh.read_dir(doubles.join("libcuda"))?;
    driver.retain(|file| file.extension() == Some("cpp".as_ref()));
    let source = bench.repository.join("tests/extension/csrc/scale.cu");

    let (_here, _path) = (sh.push_dir(&folder), tools::with_programs(sh)?);
    sh.write_file(
        "driver.cpp",
        String::from_iter(driver.iter().map(|it| format!("#include {it:?}\n"))),
    )?;
    sh.write_file(
        "kernels.cpp",
        format!("#include \"cuda_on_host.h\"\n#include {source:?}\nDOUBLE_KERNEL(scale)"),
    )?;
    let flags = &["-std=c++20", "-O1", "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic"];
    cmd!(sh, "g++ {flags...} driver.cpp -o libcuda.so.1").quiet().run()?;
    cmd!(sh, "g++ {flags...} -I{doubles}/host kernels.cpp -o kernels.so").quiet().run()?;
    sh.write_file(&tests, TESTS)?;
    cmd!(sh, "tar -xzf bundle.tgz --one-top-level").quiet().run()?;

    let script = "cp \"$TESTS\" . && PYTHONPATH=site python3 -m pytest -q test_many.py";
    let rows = [("Watched", None), ("With `--no-watch`", Some("--no-watch"))];
    compare(bench, "1,000 pytest tests", bench.runs.saturating_mul(5), rows, |flag| {
        Ok(cmd!(sh, "{command} test -q --bundle bundle --command {script} {flag...}")
            .envs([("CUDA_VISIBLE_DEVICES", "0"), ("DOUBLE_GPUS", "80")])
            .env("DOUBLE_KERNELS", folder.join("kernels.so"))
            .env("LD_LIBRARY_PATH", &folder)
            .env("TESTS", &tests))
    })
}
