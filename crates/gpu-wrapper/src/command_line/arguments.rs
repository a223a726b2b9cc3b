//! Splits nvcc's words into options with their values, and inputs.

use gpu_nvcc::flags::Flags;

/// Where nvcc stops, the earliest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// It only prints something, such as its version or what it would run.
    Query,
    Preprocess,
    /// Some other form of the device code for one arch, which nothing here can read.
    OtherCode,
    Ptx,
    Cubin,
    Fatbin,
    Object,
    DeviceLink,
    /// A program or a library.
    Link,
}

impl Mode {
    pub fn is_device_code_only(self) -> bool {
        matches!(self, Self::Ptx | Self::Cubin | Self::Fatbin)
    }

    /// Of the output, for a mode that makes one of each source.
    pub(crate) fn ending(self) -> Option<&'static str> {
        match self {
            Self::Ptx => Some("ptx"),
            Self::Cubin => Some("cubin"),
            Self::Fatbin => Some("fatbin"),
            Self::Object => Some("o"),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    Mode(Mode),
    /// `-dc`.
    RelocatableObject,
    /// `-rdc`.
    Relocatable,
    Output,
    OutputFolder,
    Language,
    HostCompiler,
    Arch,
    Code,
    Gencode,
    /// Holds the option's short name.
    Preprocessor(&'static str),
    Dependencies,
    UserDependencies,
    Depfile,
    DepfileTarget,
    PhonyTargets,
    Library,
    LibraryFolder,
    Threads,
    ForwardUnknown,
    /// It means nothing unless nvcc links.
    ForLinker,
    OptionsFile,
    /// One that [`Flags`] knows.
    Flag,
    Unknown,
}

impl Role {
    pub(super) fn is_unread_by_compilers(self) -> bool {
        matches!(self, Self::ForLinker | Self::Library | Self::LibraryFolder)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Argument {
    pub role: Role,
    /// Empty for an option that has none.
    pub value: String,
    /// As it was written.
    pub words: Vec<String>,
}

#[rustfmt::skip]
const SWITCHES: &[(&[&str], Role)] = &[
    (&["-V", "--version", "-h", "--help", "-dryrun", "--dryrun", "-code-ls", "--list-gpu-code",
       "-arch-ls", "--list-gpu-arch", "-clean", "--clean-targets"], Role::Mode(Mode::Query)),
    (&["-E", "--preprocess", "-M", "--generate-dependencies", "-MM",
       "--generate-nonsystem-dependencies", "-cuda", "--cuda"], Role::Mode(Mode::Preprocess)),
    (&["-optix-ir", "--optix-ir", "-ltoir", "--ltoir"], Role::Mode(Mode::OtherCode)),
    (&["-ptx", "--ptx"], Role::Mode(Mode::Ptx)),
    (&["-cubin", "--cubin"], Role::Mode(Mode::Cubin)),
    (&["-fatbin", "--fatbin"], Role::Mode(Mode::Fatbin)),
    (&["-c", "--compile", "-dw", "--device-w"], Role::Mode(Mode::Object)),
    (&["-dc", "--device-c"], Role::RelocatableObject),
    (&["-dlink", "--device-link"], Role::Mode(Mode::DeviceLink)),
    (&["-lib", "--lib", "-link", "--link", "-run", "--run"], Role::Mode(Mode::Link)),
    (&["-MD", "--generate-dependencies-with-compile"], Role::Dependencies),
    (&["-MMD", "--generate-nonsystem-dependencies-with-compile"], Role::UserDependencies),
    (&["-MP", "--generate-dependency-targets"], Role::PhonyTargets),
    (&["-forward-unknown-to-host-compiler", "--forward-unknown-to-host-compiler",
       "-forward-unknown-opts", "--forward-unknown-opts"], Role::ForwardUnknown),
    (&["-shared", "--shared", "-forward-unknown-to-host-linker",
       "--forward-unknown-to-host-linker"], Role::ForLinker),
    // These would pass for `-l` or `-t` with a value.
    (&["-lto", "-ldir", "-time", "-target-dir"], Role::Unknown),
];

#[rustfmt::skip]
const WITH_VALUE: &[(&[&str], Role)] = &[
    (&["-o", "--output-file"], Role::Output),
    (&["-odir", "--output-directory"], Role::OutputFolder),
    (&["-x", "--x"], Role::Language),
    (&["-ccbin", "--compiler-bindir"], Role::HostCompiler),
    (&["-arch", "--gpu-architecture"], Role::Arch),
    (&["-code", "--gpu-code"], Role::Code),
    (&["-gencode", "--generate-code"], Role::Gencode),
    (&["-rdc", "--relocatable-device-code"], Role::Relocatable),
    (&["-D", "--define-macro"], Role::Preprocessor("-D")),
    (&["-U", "--undefine-macro"], Role::Preprocessor("-U")),
    (&["-I", "--include-path"], Role::Preprocessor("-I")),
    (&["-isystem", "--system-include"], Role::Preprocessor("-isystem")),
    (&["-MF", "--dependency-output"], Role::Depfile),
    (&["-MT", "--dependency-target-name"], Role::DepfileTarget),
    (&["-l", "--library"], Role::Library),
    (&["-L", "--library-path"], Role::LibraryFolder),
    (&["-t", "--threads"], Role::Threads),
    (&["-Xlinker", "--linker-options"], Role::ForLinker),
    (&["-optf", "--options-file"], Role::OptionsFile),
];

/// Their values may follow with nothing in between.
const ONE_LETTER: [&str; 7] = ["-D", "-U", "-I", "-L", "-l", "-O", "-t"];

pub(super) fn split(words: &[String], read_file: &dyn Fn(&str) -> Option<String>) -> Vec<Argument> {
    let (mut arguments, mut words) = (Vec::new(), words.iter());
    while let Some(word) = words.next() {
        let argument = read_argument(word, &mut words);
        if argument.role != Role::OptionsFile {
            arguments.push(argument);
        } else if let Some(inner) = read_file(&argument.value).and_then(|text| plain_words(&text)) {
            arguments.extend(split(&inner, &|_| None));
        } else {
            arguments.push(Argument { role: Role::Unknown, ..argument });
        }
    }
    arguments
}

/// nvcc has rules of its own for escapes and single quotes.
fn plain_words(text: &str) -> Option<Vec<String>> {
    shlex::split(text).filter(|_| !text.contains(['\\', '\'', '#']))
}

fn read_argument<'a>(word: &str, rest: &mut impl Iterator<Item = &'a String>) -> Argument {
    let argument = |role, value: &str| Argument {
        role,
        value: value.to_owned(),
        words: vec![word.to_owned()],
    };
    if !word.starts_with('-') {
        return argument(Role::Input, word);
    }
    let (name, attached) =
        word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
    match (look_up(name), attached) {
        (Some((role, true)), Some(value)) => argument(role, value),
        (Some((role, true)), None) => match rest.next() {
            Some(value) => {
                Argument { words: vec![word.to_owned(), value.clone()], ..argument(role, value) }
            }
            None => argument(Role::Unknown, ""),
        },
        (Some((role, false)), None) => argument(role, ""),
        (Some(_), Some(_)) => argument(Role::Unknown, ""),
        (None, _) => {
            let option = ONE_LETTER.into_iter().find(|option| word.starts_with(option));
            let role = option.and_then(look_up).map_or(Role::Unknown, |(role, _)| role);
            argument(role, option.map_or("", |option| &word[option.len()..]))
        }
    }
}

/// The option's role, and whether it has a value.
fn look_up(name: &str) -> Option<(Role, bool)> {
    let find = |table: &[(&[&str], Role)]| {
        table.iter().find(|(names, _)| names.contains(&name)).map(|(_, role)| *role)
    };
    let switch = find(SWITCHES).map(|role| (role, false));
    let with_value = || find(WITH_VALUE).map(|role| (role, true));
    switch.or_else(with_value).or_else(|| Some((Role::Flag, Flags::takes_value(name)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_may_follow_in_each_way_that_nvcc_takes() {
        let read = |line: &str| {
            let [argument] = split(&shlex::split(line).unwrap(), &|_| None).try_into().unwrap();
            (argument.role, argument.value)
        };
        for line in ["-DA=1", "-D A=1", "-D=A=1", "--define-macro=A=1", "--define-macro A=1"] {
            assert_eq!(read(line), (Role::Preprocessor("-D"), "A=1".to_owned()), "{line}");
        }
        assert_eq!(read("-lcublas"), (Role::Library, "cublas".to_owned()));
        assert_eq!(read("-lineinfo"), (Role::Flag, String::new()));
        assert_eq!(read("-lto").0, Role::Unknown);
    }
}
