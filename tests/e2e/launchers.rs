//! The generated launchers follow the kernels, and Rust that has not followed them does not compile.

use std::fs;

use crate::support::{Project, repository};

const LAUNCHERS: &str = "src/launchers.rs";

/// The example crate's own cudarc, so that the tests compile it once.
pub(crate) fn cudarc() -> String {
    let manifest = fs::read_to_string(repository().join("Cargo.toml")).unwrap();
    manifest.lines().find(|line| line.starts_with("cudarc = ")).unwrap().to_owned()
}

const KERNELS: &str = r#"
#include <cuda_fp16.h>
#include <stdint.h>
struct Shape { int rows; double scale; __device__ int last() const { return rows - 1; } };
typedef float real;
extern "C" __global__ void scale(real factor, const float* x, float y[], size_t n, uint64_t seed) {}
extern "C" __global__ void shaped(Shape shape, const void* in, bool, [[maybe_unused]] int stream) { shape.last(); }
enum Mode { FAST, SLOW = 5 };
extern "C" __global__ void quads(const float4* in, float4* out, Mode mode) {}
namespace ops { template <class T, int N> __global__ void fill(T* __restrict__ out, T value) {} }
template __global__ void ops::fill<int8_t, 4>(int8_t*, int8_t);
template __global__ void ops::fill<half, 8>(half*, half);
namespace { __global__ void hidden() {} }
void use() { hidden<<<1, 1>>>(); }
#if __CUDA_ARCH__ >= 900
extern "C" __global__ void newer(int n) {}
#endif
"#;

const MAIN: &str = r#"
#![deny(warnings)]
mod launchers;
use cudarc::driver::*;

use launchers::{own_buffer, own_value, work::Shape};
#[repr(C)]
struct Own(i32, f64);

fn main() -> Result<(), DriverError> {
    let stream = CudaContext::new(0)?.default_stream();
    let (kernels, config) = (launchers::WorkKernels::load(stream.context())?, LaunchConfig::for_num_elems(1));
    let (x, mut y, mut bytes) = (stream.alloc_zeros::<f32>(1)?, stream.alloc_zeros(1)?, stream.alloc_zeros::<i8>(1)?);
    unsafe {
        kernels.scale(&stream, config, 2_f32, &x, &mut y, 1_usize, 7_u64)?;
        kernels.scale(&stream, config, 2_f32, std::ptr::null(), &mut y.slice_mut(..), 0, 7)?;
        kernels.shaped(&stream, config, Shape { rows: 1, scale: 2.0 }, &x, true, 3)?;
        kernels.shaped(&stream, config, own_value(Own(1, 2.0)), &x, true, 3)?;
        kernels.quads(&stream, config, own_buffer(&x), own_buffer(&mut y), launchers::work::Mode::SLOW)?;
        kernels.fill_i8_4(&stream, config, &mut bytes, 1)
    }
}
"#;

fn project() -> Project {
    let project = Project::new();
    project
        .config(&format!("launchers = '{LAUNCHERS}'"))
        .other_tables(&format!("[dependencies]\n{}", cudarc()));
    project.write("src/work.cu", KERNELS).write("src/main.rs", MAIN);
    project
}

#[test]
#[ignore = "needs a toolkit"]
fn a_changed_parameter_is_a_compile_error_at_the_call() {
    let project = project();
    project.cargo("build").exits(101).says("src/launchers.rs is out of date");
    project.gpu("build").ok().says("Wrote src/launchers.rs");
    project.cargo("build").ok().never_says("Compiling");
    let text = project.read(LAUNCHERS);
    insta::assert_snapshot!(&text[text.find("/// The types of").unwrap()..]);

    project.edit("src/work.cu", "typedef float", "typedef double");
    project.cargo("build").exits(101).says("`scale` has other parameters");
    project.gpu("build --locked").fails(1, "src/launchers.rs is out of date");
    assert_eq!(project.read(LAUNCHERS), text);
    project.gpu("build").exits(4).says("src/main.rs:15").says("expected `f64`, found `f32`");

    project.write("src/work.cu", KERNELS.replace("uint64_t seed", "uint64_t seed, int more"));
    project.gpu("build").exits(4).says("src/main.rs:15").says("takes 8 arguments but 7");
    project.write("src/work.cu", KERNELS.replace("double scale;", "double scale, more;"));
    project.gpu("build").exits(4).says("src/main.rs:17").says("missing field `more`");
    project.edit("src/main.rs", "scale: 2.0 }", "..Default::default() }");
    project.gpu("build").exits(4).says("src/main.rs:18").says("the two types differ in size");
}

#[test]
#[ignore = "needs a toolkit"]
fn swapped_fields_fail_until_the_generated_type_follows_them() {
    let project = project();
    project.gpu("build").ok();
    project.edit("src/work.cu", "int rows; double scale;", "double scale; int rows;");
    project.cargo("build").exits(101).says("`shaped` has another layout for its parameter `shape`");
    project.gpu("build").ok();
    assert!(project.read(LAUNCHERS).contains("offset_of!(Shape, rows) == 8"));
}

#[test]
#[ignore = "needs a toolkit"]
fn modules_share_a_type_and_keep_one_that_only_some_archs_look_into() {
    let project = project();
    let source = |name: &str| {
        format!(
            "#include \"body.h\"\nextern \"C\" __global__ void {name}(Body* all) {{\n\
             #if __CUDA_ARCH__ >= 900\nall->mass = 1;\n#endif\n}}"
        )
    };
    project.write("include/body.h", "struct Body { float3 place; float mass; };");
    project.write("src/a.cu", source("push")).write("src/work.cu", source("pull"));
    let main = "mod launchers;\nfn main() { let _: launchers::a::Body = launchers::work::Body::default(); }";
    project.write("src/main.rs", main).gpu("build --arch 90").ok();
    project.gpu("build --arch 80 --locked").ok();
}

#[test]
#[ignore = "needs a toolkit"]
fn one_file_serves_every_toolkit_arch_and_output_and_no_other_is_overwritten() {
    let project = project();
    project.gpu("build --arch 90").ok();
    let text = project.read(LAUNCHERS).replace('\n', "\r\n");
    assert!(text.contains("pub unsafe fn newer("));
    project.write(LAUNCHERS, format!("\u{feff}{text}"));
    project.gpu("build --locked --toolkit 13.1").ok();
    project.cargo("build").env(gpu_core::vars::KERNELS, "off").ok();
    project.config(&format!("launchers = '{LAUNCHERS}'\nflags = '-G'")).gpu("build --locked").ok();
    project.cargo("fmt").ok();
    assert_eq!(project.read(LAUNCHERS), format!("\u{feff}{text}"));

    project.edit(LAUNCHERS, "seed: u64", "seed: u32").gpu("build --locked").fails(1, "out of date");
    project.config(&format!("launchers = '{LAUNCHERS}'\noutput = 'ptx'")).gpu("build").ok();
    let main = project.read("src/main.rs");
    project.config("launchers = 'src/main.rs'").gpu("build").fails(2, "a file of your own");
    assert_eq!(project.read("src/main.rs"), main);
}
