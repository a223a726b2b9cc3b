//! Sorts users' nvcc flags into those that are safe to pass on and those that are not.
//!
//! nvcc pastes its arguments into shell commands and splits them at commas. So defines and
//! paths go to the preprocessor in a response file, and any other flag must be plain.

use crate::{Error, Result, vars};

/// How far a set of flags is understood.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// The output depends on the preprocessed tokens alone, and stages can run apart.
    #[default]
    Known,
    /// Only one plain nvcc call is sure to be right.
    Unknown,
    /// The output also holds line numbers and the source's folder.
    Positional,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Flags {
    /// Arguments for nvcc.
    pub nvcc: Vec<String>,
    /// Arguments for the host preprocessor, in its own spelling.
    pub preprocessor: Vec<String>,
    /// The folders among them that are searched for headers.
    pub search_path: Vec<String>,
    pub host_compiler: Option<String>,
    pub effect: Effect,
}

#[derive(Clone, Copy)]
enum Role {
    Preprocessor(&'static str),
    HostCompiler,
    SetsArch,
    SetsOutput,
    /// It changes only how nvcc goes about its work, which is ours to arrange.
    Dropped,
    Passed(Effect),
}

/// Names, whether a value follows, and what the flag is to us.
#[rustfmt::skip]
const FLAGS: &[(&[&str], bool, Role)] = &[
    (&["-D", "--define-macro"], true, Role::Preprocessor("-D")),
    (&["-U", "--undefine-macro"], true, Role::Preprocessor("-U")),
    (&["-I", "--include-path"], true, Role::Preprocessor("-I")),
    (&["-isystem", "--system-include"], true, Role::Preprocessor("-isystem")),
    (&["-idirafter"], true, Role::Preprocessor("-idirafter")),
    (&["-ccbin", "--compiler-bindir"], true, Role::HostCompiler),
    (&["-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code",
       "--gpu-name"], false, Role::SetsArch),
    (&["-o", "--output-file", "-odir", "--output-directory", "-c", "--compile", "-ptx", "--ptx",
       "-cubin", "--cubin", "-fatbin", "--fatbin", "-E", "--preprocess", "-lib", "--lib", "-dc",
       "--device-c", "-dlto", "--dlink-time-opt", "-M", "-MM", "-MD", "-MMD", "-MF", "-dryrun",
       "--dryrun", "-keep-dir", "--keep-dir", "-optf", "--options-file", "-rdc",
       "--relocatable-device-code"], false, Role::SetsOutput),
    (&["-v", "--verbose"], false, Role::Dropped),
    (&["-t", "--threads"], true, Role::Dropped),
    (&["-lineinfo", "--generate-line-info", "-G", "--device-debug", "-g", "--debug"],
       false, Role::Passed(Effect::Positional)),
    (&["-O", "--optimize", "-std", "--std", "-Xptxas", "--ptxas-options", "-Xcompiler",
       "--compiler-options", "-maxrregcount", "--maxrregcount", "-fmad", "--fmad", "-ftz", "--ftz",
       "-prec-div", "--prec-div", "-prec-sqrt", "--prec-sqrt", "-diag-suppress", "--diag-suppress",
       "-Werror", "--Werror", "-default-stream", "--default-stream", "-include", "--pre-include"],
       true, Role::Passed(Effect::Known)),
    (&["-use_fast_math", "--use_fast_math", "-expt-relaxed-constexpr", "--expt-relaxed-constexpr",
       "-expt-extended-lambda", "--expt-extended-lambda", "-extended-lambda", "--extended-lambda",
       "-w", "--disable-warnings", "-restrict", "--restrict", "-Wno-deprecated-gpu-targets",
       "--Wno-deprecated-gpu-targets", "-allow-unsupported-compiler",
       "--allow-unsupported-compiler"], false, Role::Passed(Effect::Known)),
];

impl Flags {
    /// Reads flags as a manifest lists them. One item may hold a flag and its value.
    pub fn parse<'a>(items: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut flags = Self::default();
        let mut words = items.into_iter().flat_map(split_item);
        while let Some(word) = words.next() {
            let (name, mut value) = split_value(word);
            let row = FLAGS.iter().find(|row| row.0.contains(&name));
            let (takes_value, role) =
                row.map_or((false, Role::Passed(Effect::Unknown)), |it| (it.1, it.2));
            if takes_value && value.is_none() {
                value = Some(words.next().ok_or_else(|| {
                    Error::input(format!("the flag `{name}` has no value")).hint("add one after it")
                })?);
            }
            flags.add(name, value, role)?;
        }
        Ok(flags)
    }

    /// Reads flags that ship with a crate, and so may name nothing of one machine.
    pub fn of_crate<'a>(items: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let items: Vec<_> = items.into_iter().collect();
        let is_several = |item: &&&str| {
            split_item(item).len() == 1
                && item.split_whitespace().skip(1).any(|it| it.starts_with('-'))
        };
        if let Some(item) = items.iter().find(is_several) {
            return Err(Error::input(format!("{item:?} looks like several flags in one string"))
                .hint("give each its own item of the list; a macro whose value has spaces goes in `defines`"));
        }
        let flags = Self::parse(items)?;
        if flags.host_compiler.is_some() {
            return Err(Error::input(
                "`flags` names the host compiler, which belongs to a machine",
            )
            .hint("remove `-ccbin`, and set NVCC_CCBIN where it is needed"));
        }
        Ok(flags)
    }

    fn add(&mut self, name: &str, value: Option<&str>, role: Role) -> Result<()> {
        let text = value.unwrap_or_default();
        let inner = || text.split([',', ' ']).map(|word| split_value(word).0);
        let sets_arch = || {
            Error::input(format!("the flag `{name}` sets the arch behind the plan's back")).hint(
                format!("remove it, and use `archs`, a group's `only`, `--arch` or {}", vars::ARCH),
            )
        };
        match role {
            Role::Preprocessor(option) => self.preprocess(option, text)?,
            Role::HostCompiler => self.host_compiler = Some(text.to_owned()),
            Role::Dropped => {}
            Role::SetsArch => return Err(sets_arch()),
            Role::SetsOutput if value == Some("false") => {}
            Role::SetsOutput => {
                return Err(Error::input(format!(
                    "the flag `{name}` changes what nvcc reads or makes"
                ))
                .hint("remove it; `output` chooses among fatbin, ptx and static"));
            }
            Role::Passed(_) if inner().any(|it| it == "-arch" || it == "--gpu-name") => {
                return Err(sets_arch());
            }
            Role::Passed(effect) => {
                let flag = value.map_or(name.to_owned(), |value| format!("{name}={value}"));
                check_plain(&flag)?;
                let positional = ["-g", "-lineinfo", "--generate-line", "-fsanitize", "--coverage"];
                let is_positional = inner().any(|it| positional.iter().any(|p| it.starts_with(p)));
                self.effect =
                    self.effect.max(if is_positional { Effect::Positional } else { effect });
                self.nvcc.push(flag);
            }
        }
        Ok(())
    }

    /// Adds a preprocessor option such as `-I`, whose value may be any one line of text.
    pub fn preprocess(&mut self, option: &str, value: &str) -> Result<()> {
        if value.is_empty() || value.contains(['\n', '\r', '\0']) {
            return Err(Error::input(format!("{option} {value:?} is not one line of text"))
                .hint("give it a value with no line break"));
        }
        if matches!(option, "-I" | "-isystem" | "-idirafter") {
            self.search_path.push(value.to_owned());
        }
        // Joined, so that a value which starts with `@` or `-` is not read as an option.
        self.preprocessor.push(format!("{option}{value}"));
        Ok(())
    }

    pub fn extend(&mut self, later: &Self) {
        self.nvcc.extend_from_slice(&later.nvcc);
        self.preprocessor.extend_from_slice(&later.preprocessor);
        self.search_path.extend_from_slice(&later.search_path);
        self.host_compiler = later.host_compiler.clone().or(self.host_compiler.take());
        self.effect = self.effect.max(later.effect);
    }

    /// What clang needs of these flags to read a source as nvcc does.
    pub fn for_clang(&self) -> Vec<String> {
        let own = self.nvcc.iter().filter_map(|flag| match split_value(flag) {
            ("-std" | "--std", Some(value)) => Some(format!("-std={value}")),
            ("-include" | "--pre-include", Some(value)) => Some(format!("--include={value}")),
            _ => None,
        });
        self.preprocessor.iter().cloned().chain(own).collect()
    }

    /// The preprocessor's arguments in nvcc's spelling. `None` if it lacks one, or its shell
    /// would misread one.
    pub fn preprocessor_for_nvcc(&self) -> Option<Vec<String>> {
        let spell = |option: &String| {
            let is_plain = option.chars().all(|c| is_plain_char(c) || c == '=')
                && !option.starts_with("-idirafter");
            is_plain.then(|| {
                option
                    .strip_prefix("-isystem")
                    .map_or(option.clone(), |it| format!("-isystem={it}"))
            })
        };
        self.preprocessor.iter().map(spell).collect()
    }

    /// Whether nvcc gets the flag with this long name, under one dash or two.
    pub fn has(&self, long_name: &str) -> bool {
        self.nvcc.iter().any(|flag| split_value(flag).0.trim_start_matches('-') == long_name)
    }
}

/// `"-Xcompiler -fPIC"` is two words, and `"-DGREETING=a b"` is one.
fn split_item(item: &str) -> Vec<&str> {
    let item = item.trim();
    match item.split_once(char::is_whitespace) {
        Some((name, value)) if name.starts_with('-') && split_value(name).1.is_none() => {
            vec![name, value.trim_start()]
        }
        _ if item.is_empty() => Vec::new(),
        _ => vec![item],
    }
}

fn split_value(word: &str) -> (&str, Option<&str>) {
    for name in ["-D", "-U", "-I", "-O"] {
        match word.strip_prefix(name) {
            Some(value) if name == "-O" && !value.starts_with(|c: char| c.is_ascii_digit()) => {}
            Some(value) if !value.is_empty() => {
                return (name, Some(value.strip_prefix('=').unwrap_or(value)));
            }
            _ => {}
        }
    }
    word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)))
}

fn check_plain(flag: &str) -> Result<()> {
    match flag.chars().find(|c| !is_plain_char(*c) && !"=,: ".contains(*c)) {
        None => Ok(()),
        Some(c) => Err(Error::input(format!("the flag {flag:?} holds {c:?}"))
            .note("nvcc would hand it to a shell")
            .hint("put macros in `defines` and folders in `include`, where any text is safe")),
    }
}

fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "/._-+".contains(c)
}

/// Whether nvcc can be given this path: neither it nor its shell gives any of it a meaning.
pub fn is_plain_path(path: &std::path::Path) -> bool {
    path.to_str().is_some_and(|text| !text.starts_with('-') && text.chars().all(is_plain_char))
}

/// Whether this can name a macro or an environment variable.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

pub fn check_macro_name(name: &str) -> Result<()> {
    if is_identifier(name) {
        return Ok(());
    }
    Err(Error::input(format!("{name:?} cannot name a macro")).hint("use letters, digits and `_`"))
}

/// Arguments as gcc and clang read them from `@file`.
pub fn response_file<'a>(arguments: impl IntoIterator<Item = &'a String>) -> String {
    let quote =
        |text: &String| format!("\"{}\"\n", text.replace('\\', "\\\\").replace('"', "\\\""));
    arguments.into_iter().map(quote).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defines_and_folders_bypass_nvcc() {
        let flags = Flags::parse(["-DL=1,$(x) y", "-I", "a b", "-O3", "-Xcompiler -fPIC"]).unwrap();
        assert_eq!(flags.preprocessor, ["-DL=1,$(x) y", "-Ia b"]);
        assert_eq!(flags.nvcc, ["-O=3", "-Xcompiler=-fPIC"]);
        assert_eq!(flags.effect, Effect::Known);
    }

    #[test]
    fn flags_that_set_the_arch_or_reach_a_shell_are_refused() {
        for flag in [
            "-arch=sm_80",
            "-gencode arch=compute_80,code=sm_80",
            "--gpu-architecture sm_80",
            "-Xptxas=-O2,-arch=sm_80",
            "--options-file=more.txt",
            "-rdc=true",
            "-Xcompiler=`id`",
            "-Xcompiler=-a;id",
            "-Xcompiler=@hidden",
            "-std",
        ] {
            assert!(Flags::parse([flag]).unwrap_err().hint.is_some(), "{flag}");
        }
    }

    #[test]
    fn line_info_and_unknown_flags_rule_out_shortcuts() {
        let effect = |flag| Flags::parse([flag]).unwrap().effect;
        assert_eq!(effect("-lineinfo"), Effect::Positional);
        assert_eq!(effect("-Xcompiler=-O2,-g3"), Effect::Positional);
        assert_eq!(effect("--compress-mode=size"), Effect::Unknown);
    }
}
