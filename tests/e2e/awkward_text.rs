//! Users' text stays text, though nvcc hands its arguments to a shell.

use std::fs;

use gpu_core::vars;

use crate::support::{KERNEL, Project, tools};

/// If a shell reads this, a file named `ran` appears in its folder.
const AWKWARD: &str = "a b,c $HOME `touch ran` $(touch ran) 'é核";

#[test]
#[ignore = "needs a toolkit"]
fn paths_and_defines_stay_text() {
    let project = Project::named(AWKWARD);
    fs::rename(project.root.join("include"), project.root.join(AWKWARD)).unwrap();
    let text = format!("\"{AWKWARD}; \\\\ \\\" x\"");
    project.config(&format!("defines = {{ TEXT = '''{text}''', LIST = \"1,2,3\" }}"));
    project.edit("Cargo.toml", "[\"include\"]", &format!("[\"{AWKWARD}\"]"));
    let checks = format!(
        "constexpr bool same(const char* a, const char* b) {{ return *a == *b && (!*a || same(a + 1, b + 1)); }}\n\
         constexpr int list[] = {{LIST}};\n\
         static_assert(same(TEXT, {text}) && sizeof(list) == 12, \"\");\n\
         static_assert(same(__FILE__, \"src/{AWKWARD}.cu\"), \"\");\n{KERNEL}"
    );
    project.write(&format!("src/{AWKWARD}.cu"), checks);
    let toolkit = tools::wrapped_toolkit(&project.beside(&format!("toolkit {AWKWARD}")), "", "");
    let build = || {
        let run =
            project.gpu("build").env(vars::CACHE, project.beside(&format!("cache {AWKWARD}")));
        run.env(vars::TOOLKIT, &toolkit).ok()
    };

    build();
    project.assert_stores(1001);
    project.edit(&format!("{AWKWARD}/value.h"), "1001", "1002");
    build();
    project.assert_stores(1002);
    build().never_says("Compiling");
    assert!(!project.root.join("ran").exists());
}

#[test]
#[ignore = "needs a toolkit"]
fn a_flag_that_a_shell_would_run_is_refused() {
    let project = Project::new();
    project.config("flags = [\"-Xcompiler=`touch ran`\"]");
    project.gpu("build").fails(2, "nvcc would hand it to a shell");
    assert!(!project.root.join("ran").exists());
}
