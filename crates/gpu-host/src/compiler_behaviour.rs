//! Asks the host compiler what it would really run, since it may be a script around another.

use gpu_core::{digest::Digest, vars};

use crate::{cmd, command::Cmd, compiler::HostCompiler, store::Store};

#[derive(Debug, Clone)]
pub struct CompilerBehaviour {
    /// Changes with the compiler's version, the flags that a script adds, and that script's text.
    /// A locked compiler has the same in every store.
    pub digest: Digest,
    /// Where it looks for headers without being told to, whether or not each folder exists.
    pub header_folders: Vec<String>,
}

impl CompilerBehaviour {
    pub fn detect(compiler: &HostCompiler, store: &Store) -> Self {
        let path = &compiler.path;
        let output = cmd!("{path} -E -v -xc++ -").and_then(|mut command| {
            // It would repeat these, which are tracked on their own or have no effect on compiling.
            for variable in vars::INCLUDE_PATHS.into_iter().chain(["LIBRARY_PATH"]) {
                command.env_remove(variable);
            }
            command.current_dir("/").capture()
        });
        let said = output.map(|output| output.stderr).unwrap_or_default();
        let program = std::fs::read(path).unwrap_or_default();
        let script = if program.starts_with(b"#!") { &program[..] } else { &[] };

        let identity = store.portable(&format!("{compiler}\n{said}"));
        Self {
            digest: Digest::from_parts([identity.as_bytes(), script]),
            header_folders: header_folders(&said),
        }
    }
}

fn header_folders(said: &str) -> Vec<String> {
    let absent = said.lines().filter_map(|line| {
        line.strip_prefix("ignoring nonexistent directory \"")?.strip_suffix('"')
    });
    let list = said.lines().skip_while(|line| !line.starts_with("#include \"...\" search"));
    let list = list.take_while(|line| *line != "End of search list.");
    let present = list.filter_map(|line| line.strip_prefix(' '));
    present.chain(absent).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_does_not_exist_yet_is_searched_too() {
        let said = " /usr/lib/cc1plus -E\nignoring nonexistent directory \"/opt/include\"\n\
            #include \"...\" search starts here:\n#include <...> search starts here:\n /usr/include\n\
            End of search list.\n /after";
        assert_eq!(header_folders(said), ["/usr/include", "/opt/include"]);
    }
}
