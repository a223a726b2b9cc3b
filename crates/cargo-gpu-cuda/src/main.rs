//! The `cargo gpu` command.

fn main() -> std::process::ExitCode {
    cargo_gpu_cuda::main()
}
