//! Makes small stand-ins for the CUDA libraries and MPI, and wheels that hold them.
//!
//! It uses only `std` and g++, so that other test crates can include it by path.

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

const HEADERS: &str = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n\
                       #include <unistd.h>\n";

/// Statements for [`Fake::on_load`].
pub(crate) const ABORT: &str = "abort();";
pub(crate) const HANG: &str = "for (;;) pause();";
pub(crate) const CHATTER: &str = r#"puts("{ a banner"); fflush(stdout); fputs("noise\n", stderr);"#;

/// A shared library that is yet to be compiled.
#[derive(Debug, Clone)]
pub(crate) struct Fake {
    name: String,
    source: String,
    flags: Vec<String>,
}

impl Fake {
    /// `source` is C++ with C linkage.
    pub(crate) fn new(name: &str, source: &str) -> Self {
        Self { name: name.to_owned(), source: source.to_owned(), flags: Vec::new() }
    }

    /// `version` is such as `2.27.7`, and `cuda` such as `12.9`.
    pub(crate) fn nccl(version: &str, cuda: &str) -> Self {
        let [major, minor, patch] = numbers(version);
        let code = major * 10_000 + minor * 100 + patch;
        let source = format!(
            r#"const char* banner = "NCCL version {version}+cuda{cuda}";
               int ncclGetVersion(int* code) {{ *code = {code}; return 0; }}"#
        );
        Self::new(&format!("libnccl.so.{major}"), &source)
    }

    /// cuDNN for CUDA 12.9, as its main file and its parts. Like the real one, it answers with the
    /// version of the graph part that the loader gives it, and aborts if there is none.
    pub(crate) fn cudnn(version: &str) -> [Self; 3] {
        let [major, minor, patch] = numbers(version);
        let code = major * 10_000 + minor * 100 + patch;
        let main = format!(
            r#"void* dlopen(const char*, int);
               void* dlsym(void*, const char*);
               size_t cudnnGetCudartVersion() {{ return 12090; }}
               size_t cudnnGetVersion() {{
                   void* graph = dlopen("libcudnn_graph.so.{major}", 1);
                   if (!graph) abort();
                   return *(size_t*)dlsym(graph, "version");
               }}"#
        );
        let part = |part| {
            Self::new(&format!("libcudnn_{part}.so.{major}"), &format!("size_t version = {code};"))
        };
        [Self::new(&format!("libcudnn.so.{major}"), &main), part("graph"), part("ops")]
    }

    /// Enough of MPICH to be probed. `query` is the body of `MPIX_Query_cuda_support`, if any.
    pub(crate) fn mpich(configure: &str, query: Option<&str>) -> Self {
        let query = query.map(|body| format!("int MPIX_Query_cuda_support() {{ {body} }}"));
        let source = format!(
            r#"static int started;
               int MPI_Init(int*, char***) {{ started = 1; return 0; }}
               int MPI_Finalize() {{ return 0; }}
               int MPI_Get_library_version(char* text, int* length) {{
                   *length = sprintf(text, "MPICH Version: 4.3.1\nMPICH configure: {configure}");
                   return 0;
               }}
               {}"#,
            query.unwrap_or_default()
        );
        Self::new("libmpi.so.12", &source)
    }

    /// Runs `statements` when it is loaded.
    pub(crate) fn on_load(mut self, statements: &str) -> Self {
        self.source += &format!("\n__attribute__((constructor)) void on_load() {{ {statements} }}");
        self
    }

    pub(crate) fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    /// Compiles it into `folder`, which is created, and returns the file.
    pub(crate) fn build(&self, folder: &Path) -> PathBuf {
        fs::create_dir_all(folder).unwrap();
        let file = folder.join(&self.name);
        let mut compiler = Command::new("g++")
            .args(["-shared", "-fPIC", "-x", "c++", "-", "-ldl", "-o"])
            .arg(&file)
            .arg(format!("-Wl,-soname,{}", self.name))
            .args(&self.flags)
            .stdin(Stdio::piped())
            .spawn()
            .expect("g++ should be installed");
        let source = format!("{HEADERS}extern \"C\" {{\n{}\n}}\n", self.source);
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success(), "{source}");
        file
    }
}

/// A Python distribution that holds libraries where NVIDIA's do.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wheel<'a> {
    pub name: &'a str,
    pub version: &'a str,
    /// Each goes into `nvidia/nccl/lib` or its like, after its name.
    pub libraries: &'a [Fake],
    /// Such as `helper==1.0`.
    pub requires: &'a [&'a str],
}

impl Wheel<'_> {
    /// Lays its files out in `site` as pip would, with no need for Python.
    pub(crate) fn unpack(&self, site: &Path) {
        let Self { name, version, .. } = self;
        let info = format!("{}.dist-info", self.stem());
        let requires = self.requires.iter().map(|package| format!("Requires-Dist: {package}\n"));
        let metadata = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n");
        let mut files = vec![
            write(&site.join(&info).join("METADATA"), &(metadata + &String::from_iter(requires))),
            write(
                &site.join(&info).join("WHEEL"),
                "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            ),
        ];
        for library in self.libraries {
            let package = library.name["lib".len()..].split(['.', '_']).next().unwrap();
            files.push(library.build(&site.join("nvidia").join(package).join("lib")));
        }
        let rows = files.iter().map(|file| {
            let size = file.metadata().unwrap().len();
            format!("{},,{size}\n", file.strip_prefix(site).unwrap().display())
        });
        let record = String::from_iter(rows) + &format!("{info}/RECORD,,\n");
        write(&site.join(&info).join("RECORD"), &record);
    }

    /// Writes the `.whl` file into `folder`, for pip's `--find-links`.
    pub(crate) fn pack(&self, python: &Path, folder: &Path) {
        let unpacked = folder.join(self.stem());
        self.unpack(&unpacked);
        let contents = fs::read_dir(&unpacked).unwrap().map(|entry| entry.unwrap().path());
        let wheel = folder.join(format!("{}-py3-none-any.whl", self.stem()));
        run(Command::new(python).args(["-m", "zipfile", "--create"]).arg(wheel).args(contents));
        fs::remove_dir_all(unpacked).unwrap();
    }

    fn stem(&self) -> String {
        format!("{}-{}", self.name.replace('-', "_"), self.version)
    }
}

/// Writes a file, creating its folder.
pub(crate) fn write(file: &Path, content: &str) -> PathBuf {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, content).unwrap();
    file.to_owned()
}

/// Writes a program that runs `body` in `sh`.
pub(crate) fn script(file: &Path, body: &str) {
    write(file, &format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(file, fs::Permissions::from_mode(0o755)).unwrap();
}

/// The stdout of a command that must succeed.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn numbers(version: &str) -> [u32; 3] {
    let parts: Vec<_> = version.split('.').map(|part| part.parse().unwrap()).collect();
    parts.try_into().unwrap()
}
