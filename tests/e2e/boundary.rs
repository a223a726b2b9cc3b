//! A static library's functions and Rust's declarations of them agree, and host code is host code.

use crate::support::{Project, tools};

const LIBRARY: &str = r#"
#include <cuda_fp16.h>
#include <stdint.h>
#include <string>
extern "C" __global__ void kernel(float* out) { *out = 1; }
extern "C" __device__ int on_device(int n) { return n; }
thread_local int calls;
extern "C" void fill(float* out, uint32_t n) { for (calls++; n;) out[--n] = 2; }
namespace api {
struct Range { int first; float step; const char* name; };
enum Order { UP, DOWN = -1 };
class Plan { std::string text; };
extern "C" Range reversed(Range range, Order order);
}
api::Range api::reversed(Range range, Order order) { range.step *= order; return range; }
extern "C" size_t apply(size_t (*f)(int), api::Plan*, const half* in, cudaStream_t stream) { return f(3); }
extern "C" int by_class(api::Plan plan) { return 0; }
struct Only { Only(const Only&) = delete; int n; };
extern "C" int uncopied(Only only) { return only.n; }
extern "C" cudaError_t properties(cudaDeviceProp* out) { return cudaSuccess; }
enum status { FINE };
extern "C" enum status status() { return FINE; }
extern "C" int match(int type, ...) { return type; }
"#;

fn library(more: &str) -> Project {
    let project = Project::new();
    project.config(&format!("output = 'static'\n{more}")).write("src/store.cu", LIBRARY);
    project
}

fn calling(declaration: &str) -> String {
    format!(
        "unsafe extern \"C\" {{\n    fn {declaration};\n}}\nfn main() {{ std::hint::black_box(fill as *const ()); }}"
    )
}

#[test]
#[ignore = "needs a toolkit"]
fn a_declaration_by_hand_has_to_agree_with_the_function() {
    let project = library("sources = 'kernels'");
    project
        .write("kernels/fill.cu", LIBRARY)
        .write("src/main.rs", calling("fill(out: *mut f32, n: u32)"));
    project.gpu("build").ok().never_says("warning");
    project.cargo("build").ok().never_says("Compiling");
    let error = "src/main.rs:2: `fill` takes `n` as 4 bytes in C, and as 8 in Rust";
    project.edit("src/main.rs", "u32", "usize").cargo("build").exits(101).says(error);
    project.gpu("build").fails(1, error);

    project.write(
        "src/main.rs",
        calling("fill(out: *mut f32, n: u32); fn uncopied(only: i32) -> i32"),
    );
    project
        .gpu("build")
        .fails(1, "`uncopied` takes `only` as a `Only`, which C++ passes by its address");
    project.write("src/hip.rs", calling("fill()"));
    let for_others = "#[cfg(windows)]\n#[path = \"hip.rs\"]\nmod ffi;\n";
    project.write("src/main.rs", for_others.to_owned() + &calling("fill(out: *mut f32, n: u32)"));
    project.gpu("build").ok().never_says("warning");
    project.write("src/hip.rs", "");

    project.write("src/main.rs", calling("fill(out: i64, n: i32)"));
    project.gpu("build").ok().says("`out` as a pointer in C").says("`n` as unsigned in C");
    project.write("tests/new.rs", calling("fill(out: *mut f32)"));
    project.cargo("build").exits(101).says("tests/new.rs:2").says("which lacks `n`");

    project.write(".cargo-checksum.json", "{}").clean();
    project.gpu("build").ok().says("which lacks `n`");
}

#[test]
#[ignore = "needs a toolkit"]
fn a_declaration_is_judged_under_any_flags_or_is_reported_as_not_checked() {
    let project = library("");
    project.write("src/main.rs", calling("fill(out: *mut f32, n: f32)"));
    for flags in ["flags = '-O3'", "flags = '-g'", "flags = '-G'", "rdc = true"] {
        project
            .config(&format!("output = 'static'\n{flags}"))
            .gpu("build")
            .fails(1, "as a float in Rust");
    }
    project.config("output = 'static'\nflags = '-Xcompiler=-gsplit-dwarf'");
    project.gpu("build").ok().says("`fill` is not checked");
}

#[test]
#[ignore = "needs a toolkit"]
fn the_generated_declarations_need_no_cudarc_and_call_the_functions() {
    let project = library("launchers = 'src/launchers.rs'");
    let main = r#"
        #![deny(warnings)]
        mod launchers;
        use launchers::ffi::*;
        extern "C" fn twice(n: i32) -> usize { 2 * n as usize }
        fn main() {
            let (mut out, null) = ([0.0; 2], std::ptr::null_mut());
            let range = api_Range { first: 7, step: 0.5, name: c"up".as_ptr() };
            unsafe {
                fill(out.as_mut_ptr(), 1);
                let api_Range { first, step, .. } = reversed(range, api_Order::DOWN);
                let applied = apply(Some(twice), null, std::ptr::null(), null);
                println!("{out:?} {first} {step} {applied} {}", match_(4, 5));
            }
        }"#;
    project.write("src/main.rs", main).gpu("build").ok();
    project.run(project.executable()).ok().says("[2.0, 0.0] 7 -0.5 6 4");
    project.gpu("build --locked --toolkit 13.1 --arch 80,90").ok();
    project.cargo("clippy -- -D warnings").ok();
    let text = project.read("src/launchers.rs");
    insta::assert_snapshot!(&text[text.find("/// The functions of").unwrap()..]);

    project.edit("src/store.cu", "uint32_t n", "uint64_t n");
    project.cargo("build").exits(101).says("`fill` has other parameters");
}

#[test]
#[ignore = "needs a toolkit"]
fn c_is_compiled_as_c_and_host_cpp_once() {
    let project = Project::new();
    project.config("sources = 'src'\nflags = ['-std=c++17', '--default-stream=per-thread']\ndefines = { BASE = 40 }");
    let c = "#include <cuda_runtime.h>\n#include <stdlib.h>\n#include \"value.h\"\n\
        #ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM\n#define MORE 1\n#endif\n\
        int in_c(void) { int* new = malloc(4); free(new); return BASE + MORE + VALUE; }";
    let cpp = "#include <cuda_runtime.h>\n#ifdef __CUDACC__\n#error as CUDA\n#endif\n\
        extern \"C\" int in_cpp() { return sizeof(float4); }";
    project
        .write("src/plain.c", c)
        .write("src/api.cpp", cpp)
        .write("src/device.cpp", "__global__ void k() {}");
    let main = "unsafe extern \"C\" { safe fn in_c() -> i32; safe fn in_cpp() -> i32; }\n\
        fn main() { println!(\"{} {}\", in_c(), in_cpp()); }";
    let jobs = project.write("src/main.rs", main).gpu("build --arch 80,90").jobs();
    let of = |source| Vec::from_iter(jobs.iter().filter(|job| job.starts_with(source)));
    assert_eq!(of("src/api.cpp"), ["src/api.cpp to host code"]);
    assert_eq!((of("src/plain.c").len(), of("src/device.cpp").len()), (1, 4));
    project.run(project.executable()).ok().says("1042 16");
    assert_eq!(project.gpu("build --arch 90").jobs(), [""; 0]);

    project.edit("src/plain.c", "MORE 1", "MORE 2").edit("include/value.h", "1001", "2001");
    project.gpu("build").ok();
    project.run(project.executable()).ok().says("2043 16");
    project
        .edit("src/plain.c", "int in_c", "long in_c")
        .gpu("build")
        .fails(1, "`in_c` gives its result as 8 bytes");
    project.write("src/plain.c", "int broken(").gpu("build").fails(4, "src/plain.c:1");
    project
        .write("src/plain.c", "__global__ void k() {}")
        .gpu("build")
        .fails(2, "give it the ending `.cu`");
}

#[test]
#[ignore = "needs a toolkit"]
fn an_object_keeps_debug_information_only_if_its_flags_ask() {
    let project = library("");
    project.write("src/main.rs", "fn main() {}");
    for (flags, is_kept) in [("-O2", false), ("-g", true)] {
        let report =
            project.config(&format!("output = 'static'\nflags = '{flags}'")).gpu("build").report();
        let object = report["modules"][0]["artifact"].as_str().unwrap();
        let sections = project.run("objdump").arg("-h").arg(object).ok().stdout;
        assert_eq!(sections.contains(".debug_info"), is_kept, "{sections}");
        assert!(tools::cuobjdump("-sass", object.as_ref()).contains("kernel"));
    }
}
