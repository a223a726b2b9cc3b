//! Tells host code from CUDA, by a source's ending and by what it and its headers say.
//!
//! No `#if` is evaluated. So a `.cpp` file stays CUDA if any build could find device code in it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use gpu_core::{Error, Result};
use gpu_nvcc::{Language, flags::Flags};

/// A file's text, whatever its encoding.
pub(crate) fn read_lossy(file: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(file).ok()?).into_owned())
}

/// Where headers are looked for, and how a file is read.
pub(crate) struct SourceReader<'a> {
    /// The folders of the toolkit's and the libraries' headers.
    pub(crate) library_folders: &'a [PathBuf],
    /// A relative path starts at the package's folder.
    pub(crate) read: &'a dyn Fn(&Path) -> Option<String>,
}

impl SourceReader<'_> {
    /// With `rdc`, another source's kernel may call a `__host__ __device__` function.
    pub(crate) fn language(&self, source: &str, flags: &Flags, has_rdc: bool) -> Result<Language> {
        match Path::new(source).extension().and_then(|ending| ending.to_str()) {
            Some("c") => self.check_is_c(source).map(|()| Language::C),
            Some("cpp" | "cc" | "cxx") if !self.may_hold_device_code(source, flags, has_rdc) => {
                Ok(Language::Cxx)
            }
            _ => Ok(Language::Cuda),
        }
    }

    /// CUDA's headers define `__global__` as nothing for a host compiler, so the kernel would be lost.
    fn check_is_c(&self, source: &str) -> Result<()> {
        let code =
            without_comments(&(self.read)(source.as_ref()).unwrap_or_default(), Strings::Dropped);
        if code.contains("__global__") && !code.contains("__CUDACC__") {
            return Err(Error::input(format!(
                "{source} has a kernel, and a `.c` file is compiled as C"
            ))
            .hint("give it the ending `.cu`"));
        }
        Ok(())
    }

    fn may_hold_device_code(&self, source: &str, flags: &Flags, has_rdc: bool) -> bool {
        let is_device_code = |line: &str| {
            ["__global__", "<<<", "__constant__", "__managed__"].iter().any(|it| line.contains(it))
                || line.contains("__device__") && (has_rdc || !line.contains("__host__"))
        };
        if flags.preprocessor.iter().any(|define| is_device_code(define)) {
            return true;
        }
        let forced = flags.for_clang();
        let forced = forced.iter().filter_map(|flag| flag.strip_prefix("--include="));
        let mut waiting =
            Vec::from_iter(forced.flat_map(|name| self.places(name, "".as_ref(), flags)));
        waiting.push(source.into());
        let mut seen = BTreeSet::new();
        while let Some(file) = waiting.pop() {
            let Some(text) = (self.read)(&file) else { continue };
            let code = without_comments(&text, Strings::Kept);
            if !seen.insert(text) {
                continue;
            }
            for line in code.lines() {
                match included_name(line) {
                    Some(Some(name)) => {
                        waiting.extend(self.places(name, file.parent().unwrap_or(&file), flags));
                    }
                    // A macro names the header, as Thrust's do.
                    Some(None) => return true,
                    None if is_device_code(line) => return true,
                    None => {}
                }
            }
        }
        false
    }

    /// The headers of NVIDIA's host APIs, such as cuda_runtime.h, are written for host compilers too.
    /// They are in no subfolder, where the template libraries are.
    fn places(&self, name: &str, beside: &Path, flags: &Flags) -> Vec<PathBuf> {
        let is_librarys = |folder: &&Path| self.library_folders.iter().any(|it| it == folder);
        let own = flags.search_path.iter().map(Path::new).filter(|folder| !is_librarys(folder));
        let is_host_api = !name.contains('/') || name.starts_with("nvtx3/");
        let libraries = self.library_folders.iter().filter(|_| !is_host_api).map(PathBuf::as_path);
        [beside].into_iter().chain(own).chain(libraries).map(|folder| folder.join(name)).collect()
    }
}

/// For an `#include`: the header's name, unless a macro gives it.
fn included_name(line: &str) -> Option<Option<&str>> {
    let directive = line.trim_start_matches('\u{feff}').trim_start().strip_prefix('#')?;
    let rest = directive.trim_start().strip_prefix("include")?.trim_start_matches("_next");
    Some(rest.trim_start().strip_prefix(['"', '<']).and_then(|rest| rest.split(['"', '>']).next()))
}

/// A string may name a header, and may hold source for NVRTC.
#[derive(Clone, Copy, PartialEq)]
enum Strings {
    Kept,
    Dropped,
}

/// With its quotes. `text` starts at the first one, and a lone one has the length 1.
fn string_length(text: &str) -> usize {
    let mut bytes = text.bytes().enumerate().skip(1);
    while let Some((at, byte)) = bytes.next().filter(|(_, byte)| *byte != b'\n') {
        match byte {
            b'"' => return at + 1,
            b'\\' => drop(bytes.next()),
            _ => {}
        }
    }
    1
}

fn without_comments(text: &str, strings: Strings) -> String {
    let (mut code, mut rest) = (String::new(), text);
    while let Some(at) = rest.find(['/', '"']) {
        let (before, from) = rest.split_at(at);
        let line_end = from.find('\n').unwrap_or(from.len());
        let (length, is_kept) = match from.as_bytes() {
            [b'/', b'/', ..] => (line_end, false),
            [b'/', b'*', ..] => from[2..].find("*/").map_or((2, true), |end| (end + 4, false)),
            [b'"', ..] => (string_length(from), strings == Strings::Kept),
            _ => (1, true),
        };
        code += before;
        code += if is_kept { &from[..length] } else { " " };
        rest = &from[length..];
    }
    code + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    fn language(source: &str, text: &str, has_rdc: bool) -> Result<Language> {
        let read = |path: &Path| {
            let known = [
                (source, text),
                ("include/loop.h", "#include \"loop.h\"\n__host__ __device__ int f();"),
                ("src/kernels.h", "__global__ void k() {}"),
                ("/cuda/cuda_runtime.h", "__global__ __device__"),
                ("/cuda/thrust/sort.h", "#include THRUST_SYSTEM"),
            ];
            known.iter().find(|(name, _)| path == Path::new(name)).map(|it| it.1.to_owned())
        };
        let flags = Flags::from_manifest(["-Iinclude", "-isystem=/cuda"]).unwrap();
        SourceReader { library_folders: &["/cuda".into()], read: &read }
            .language(source, &flags, has_rdc)
    }

    #[test]
    fn a_cpp_file_is_host_code_unless_it_or_a_header_may_hold_device_code() {
        for (text, expected) in [
            ("#include <cuda_runtime.h>\n#include <vector>", Language::Cxx),
            ("// calls a __global__ function\n/* k<<<1, 1>>>() */", Language::Cxx),
            ("#include <loop.h>", Language::Cxx),
            ("auto glob = \"a/*\"; k<<<1, 1>>>(); /* */", Language::Cuda),
            ("\u{feff}# include \"kernels.h\"\r\n", Language::Cuda),
            ("#include <thrust/sort.h>", Language::Cuda),
        ] {
            assert_eq!(language("src/a.cpp", text, false).unwrap(), expected, "{text}");
        }
        assert_eq!(language("src/a.cc", "#include <loop.h>", true).unwrap(), Language::Cuda);
        assert_eq!(language("src/a.cu", "", false).unwrap(), Language::Cuda);
    }

    #[test]
    fn a_c_file_is_c_and_a_kernel_in_it_is_not_lost() {
        assert_eq!(language("src/a.c", "int new; // __global__", false).unwrap(), Language::C);
        assert!(
            language("src/a.c", r#"char* s = "extern \"C\" __global__ void k();";"#, false).is_ok()
        );
        assert!(language("src/a.c", "__global__ void k() {}", false).is_err());
    }
}
