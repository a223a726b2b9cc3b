fn main() {
    gpu_build::build();
}
