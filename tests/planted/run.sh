#!/bin/sh
# The hardware tier. Run it on a machine with a GPU, beside the bundles of `cargo xtask hardware`.
# Sound kernels must pass, and each planted fault must fail for its own reason.
set -u
cd "$(dirname "$0")" || exit
mkdir -p results
failures=0

# expect NAME CODE WORDS BUNDLE ARGUMENTS...
expect() {
    name=$1 code=$2 words=$3 bundle=$4
    shift 4
    "$bundle/cargo-gpu" "$@" --bundle "$bundle" >"results/$name.txt" 2>&1
    found=$?
    if [ "$found" = "$code" ] && grep -qF -- "$words" "results/$name.txt"; then
        echo "ok      $name"
    else
        echo "FAILED  $name: wanted exit $code with '$words', got exit $found; see results/$name.txt"
        failures=$((failures + 1))
    fi
}

planted() {
    PLANTED=$1 name=$1 words=$2
    shift 2
    expect "$name" 1 "$words" planted "$@"
}

for bundle in kernels planted extension; do
    mkdir -p "$bundle" && tar -xzof "$bundle.tar.gz" -C "$bundle" || exit
done
expect detect 0 "would run" kernels detect
expect smoke 0 "ok, needs a GPU" kernels smoke
expect test 0 "ok, needs its kernels" kernels test --knock-out
expect sanitize 0 "0 failed" kernels sanitize --tool all --log-dir results/logs
export PLANTED=launcher
expect launcher 0 "ok, 65 values" planted smoke

planted wrong_value "index 37 is 77" smoke
planted fallback "CPU fallback" smoke
planted dispatch "CPU fallback" smoke
planted loads_only "without launching a kernel" smoke
planted ignores_result "when its launches are dropped" smoke
planted late_fault "CUDA error 700" smoke
planted hang "did not finish" smoke --timeout 10
planted out_of_bounds "error[invalid-access]" sanitize --tool memcheck --log-dir results/logs
planted race "[race]" sanitize --tool racecheck --log-dir results/logs
planted uninitialized "error[uninitialized]" sanitize --tool initcheck --log-dir results/logs
planted barrier "error[barrier]" sanitize --tool synccheck --log-dir results/logs
PLANTED=loads_only
expect idle_under_test 1 "none launched" planted test
expect idle_under_sanitize 1 "1 no launch" planted sanitize --log-dir results/logs

# These need pip and pytest.
pytest="PYTHONPATH=site python3 -m pytest"
expect pytest 0 "2 passed with a launch" extension test --knock-out --coverage 100
expect pytest_sanitize 0 "2 clean" extension sanitize --log-dir results/logs
expect pytest_older_wheel 1 "another copy" extension test \
    --command "echo >> site/scaling/libscale.so; $pytest tests"
expect pytest_fallback 1 "none of the project's kernels" extension test \
    --command "$pytest dishonest/test_fallback.py"
expect pytest_ignores_result 1 "when its launches are dropped" extension test --knock-out \
    --command "$pytest dishonest/test_ignores_result.py"
expect pytest_fault 1 "test_writes_nowhere: a kernel faulted" extension test \
    --command "$pytest dishonest/test_fault.py"
expect pytest_finding 1 "test_writes_nowhere with memcheck" extension sanitize \
    --log-dir results/logs --command "$pytest dishonest/test_fault.py"
[ "$failures" = 0 ]
