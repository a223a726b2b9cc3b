//! Reads an nvcc command line as far as it can, and notes the first thing that it cannot.

mod archs;
mod arguments;
mod host_flags;

use std::path::{Path, PathBuf};

use gpu_nvcc::flags::{Effect, Flags};

pub use self::{
    archs::NamedArchs,
    arguments::{Argument, Mode, Role},
};

#[derive(Debug, Clone)]
pub struct CommandLine {
    /// With the arguments of each options file in its place.
    pub arguments: Vec<Argument>,
    pub mode: Mode,
    pub archs: NamedArchs,
    /// Those that decide the code. Its preprocessor's arguments are all verbatim.
    pub flags: Flags,
    /// Why only nvcc itself can be trusted with it.
    pub not_understood: Option<String>,
}

impl CommandLine {
    /// `read_file` gives the text of an options file.
    pub fn parse(words: &[String], read_file: &dyn Fn(&str) -> Option<String>) -> Self {
        let arguments = arguments::split(words, read_file);
        let modes = arguments.iter().filter_map(|argument| match argument.role {
            Role::Mode(mode) => Some(mode),
            Role::RelocatableObject => Some(Mode::Object),
            _ => None,
        });
        let modes = Vec::from_iter(modes);
        let mut line = Self {
            // The variants are in the order in which nvcc stops.
            mode: modes.iter().copied().min().unwrap_or(Mode::Link),
            archs: NamedArchs::read(&arguments),
            arguments,
            flags: Flags::default(),
            not_understood: None,
        };
        let mut flags = Flags::default();
        let forwards_unknown = line.has(Role::ForwardUnknown);
        let mut reasons = Vec::new();
        for argument in &line.arguments {
            reasons.extend(add_flag(&mut flags, argument, forwards_unknown).err());
        }
        if modes.iter().any(|mode| *mode != line.mode) {
            reasons.push("it asks for several kinds of output".to_owned());
        }
        (line.flags, line.not_understood) = (flags, reasons.into_iter().next());
        line
    }

    pub fn values(&self, role: Role) -> impl DoubleEndedIterator<Item = &str> {
        let with_role = self.arguments.iter().filter(move |argument| argument.role == role);
        with_role.map(|argument| argument.value.as_str())
    }

    /// The last one counts, as it does for nvcc.
    pub fn value(&self, role: Role) -> Option<&str> {
        self.values(role).next_back()
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.value(role).is_some()
    }

    /// With `-dlink`, another mode only says which kind of file to write.
    pub(crate) fn links(&self) -> bool {
        self.mode == Mode::Link || self.has(Role::Mode(Mode::DeviceLink))
    }

    /// The inputs that nvcc compiles as CUDA.
    pub fn cuda_sources(&self) -> Vec<&str> {
        let is_cuda = |input: &&str| match self.value(Role::Language) {
            Some(language) => language == "cu",
            None => input.ends_with(".cu"),
        };
        self.values(Role::Input).filter(is_cuda).collect()
    }

    /// The file that nvcc writes for this input, from the folder that it runs in.
    pub(crate) fn output(&self, input: &str) -> PathBuf {
        let name = match self.mode.ending() {
            Some(ending) => Path::new(input).with_extension(ending),
            None if self.mode == Mode::DeviceLink => "a_dlink.o".into(),
            None => "a.out".into(),
        };
        let folder = Path::new(self.value(Role::OutputFolder).unwrap_or_default());
        let default = || folder.join(name.file_name().unwrap_or_default());
        self.value(Role::Output).map_or_else(default, PathBuf::from)
    }
}

/// The error says why the argument is not understood.
fn add_flag(flags: &mut Flags, argument: &Argument, forwards_unknown: bool) -> Result<(), String> {
    let Argument { role, value, words } = argument;
    let unknown = || format!("it has `{}`", words.join(" "));
    let added = match *role {
        // nvcc's shell would expand these, to whatever its variables and programs give.
        _ if value.contains(['$', '`', '\n']) && !role.is_unread_by_compilers() => {
            return Err(unknown());
        }
        Role::Preprocessor(option) => {
            flags.verbatim_preprocessor.extend_from_slice(words);
            let folders = value.split(',').filter(|_| matches!(option, "-I" | "-isystem"));
            flags.search_path.extend(folders.map(str::to_owned));
            Ok(())
        }
        Role::RelocatableObject => flags.pass("-rdc=true".to_owned(), Effect::UNKNOWN),
        Role::Relocatable if value == "false" => Ok(()),
        Role::Relocatable => flags.pass(format!("-rdc={value}"), Effect::UNKNOWN),
        Role::Flag => {
            let name = words[0].split('=').next().unwrap_or_default();
            let name = if name.starts_with("-O") && name != "-Ofc" { "-O" } else { name };
            let value = host_flags::unquoted(name, words, value).ok_or_else(unknown)?;
            flags.add_known(name, Some(value.as_str()).filter(|value| !value.is_empty()))
        }
        Role::Unknown if forwards_unknown && host_flags::is_forwarded(&words[0]) => {
            flags.add_known("-Xcompiler", Some(&words[0]))
        }
        Role::Unknown => return Err(unknown()),
        _ => Ok(()),
    };
    added.map_err(|_| unknown())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn parse(line: &str) -> CommandLine {
        let read = |file: &str| match file {
            "includes.rsp" => Some("-I\"/my project\" -isystem /cuda\n".to_owned()),
            "escapes.rsp" => Some(r#"-DA=\"a\""#.to_owned()),
            "self.rsp" => Some("-optf self.rsp".to_owned()),
            _ => None,
        };
        CommandLine::parse(&shlex::split(line).unwrap(), &read)
    }

    #[test]
    fn cmakes_call_is_understood() {
        let line = parse(
            "-forward-unknown-to-host-compiler -ccbin=/g++ -DA=1 --options-file includes.rsp -O3 \
             '--generate-code=arch=compute_80,code=[sm_80]' -fPIC -Xcompiler '-Wall -Wextra' \
             -MD -MT a.o -MF a.o.d -x cu -c /src/a.cpp -o a.o",
        );
        assert_eq!((line.mode, &line.not_understood), (Mode::Object, &None));
        assert_eq!(line.cuda_sources(), ["/src/a.cpp"]);
        assert_eq!(line.flags.nvcc, ["-O=3", "-Xcompiler=-fPIC", "-Xcompiler=-Wall,-Wextra"]);
        assert_eq!(
            line.flags.verbatim_preprocessor,
            ["-DA=1", "-I/my project", "-isystem", "/cuda"]
        );
        assert_eq!(line.flags.search_path, ["/my project", "/cuda"]);
        assert_eq!(line.flags.effect, Effect::KNOWN);
    }

    #[test]
    fn pytorchs_quotes_are_understood() {
        let line = parse(
            r#"--generate-dependencies-with-compile --dependency-output a.d -c a.cu -o a.o
               --compiler-options ''"'"'-fPIC'"'"'' '-DABI="_cxxabi1016"' -std=c++17"#,
        );
        assert_eq!(line.not_understood, None);
        assert_eq!(line.flags.nvcc, ["--compiler-options=-fPIC", "-std=c++17"]);
        assert_eq!(line.flags.verbatim_preprocessor, [r#"-DABI="_cxxabi1016""#]);
    }

    #[test]
    fn what_reads_or_writes_more_than_it_shows_is_not_understood() {
        for flag in [
            "--keep",
            "-v",
            "-dlto",
            "--new-flag",
            "-fPIC",
            "-forward-unknown-to-host-compiler -fdevice-syntax-only",
            "-forward-unknown-to-host-compiler -fprofile-use",
            "-Xcompiler --coverage",
            "-Xcompiler -O2,-gsplit-dwarf",
            "-Xcompiler @more",
            "-Xcompiler -MD",
            "'-Xcompiler=-O2 -Wall'",
            "'-DHOME=$HOME'",
            "--options-file absent.rsp",
            "--options-file escapes.rsp",
            "--options-file self.rsp",
            "-ptx",
            "-o",
        ] {
            assert!(parse(&format!("-c a.cu {flag}")).not_understood.is_some(), "{flag}");
        }
    }

    #[test]
    fn the_output_is_named_as_nvcc_names_it() {
        for (line, output) in [
            ("-c", "a.b.o"),
            ("--ptx -odir out", "out/a.b.ptx"),
            ("-cubin -odir out -o here", "here"),
            ("", "a.out"),
        ] {
            assert_eq!(parse(line).output("src/a.b.cu"), Path::new(output));
        }
    }
}
