//! The command, built in this package so that cargo has it current for the end-to-end tests.

fn main() -> std::process::ExitCode {
    cargo_gpu_cuda::main()
}
