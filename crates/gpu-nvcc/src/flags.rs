//! Sorts users' nvcc flags into those that are safe to pass on and those that are not.
//!
//! nvcc pastes its arguments into shell commands and splits them at commas. So defines and
//! paths go to the preprocessor in a response file, and any other flag must be plain.

use std::collections::VecDeque;

use gpu_core::{
    Error, Result,
    plain::{is_identifier, is_plain_char},
};

/// Which shortcuts a set of flags rules out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Effect {
    /// The output also holds line numbers and the source's folder.
    pub records_positions: bool,
    /// Only one plain nvcc call is sure to be right.
    pub needs_one_call: bool,
}

impl Effect {
    /// The output depends on the preprocessed tokens alone, and stages can run apart.
    pub const KNOWN: Self = Self { records_positions: false, needs_one_call: false };
    pub const LINE_INFO: Self = Self { records_positions: true, needs_one_call: false };
    pub const UNKNOWN: Self = Self { records_positions: false, needs_one_call: true };
    const DEBUG_INFO: Self = Self { records_positions: true, needs_one_call: true };

    fn and(self, other: Self) -> Self {
        Self {
            records_positions: self.records_positions || other.records_positions,
            needs_one_call: self.needs_one_call || other.needs_one_call,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Flags {
    /// Arguments for nvcc.
    pub nvcc: Vec<String>,
    /// Arguments for the host preprocessor, in its own spelling.
    pub preprocessor: Vec<String>,
    /// Arguments for nvcc that only its preprocessor reads, as another builder wrote them.
    pub verbatim_preprocessor: Vec<String>,
    /// The folders among those two that are searched for headers.
    pub search_path: Vec<String>,
    pub effect: Effect,
}

#[derive(Clone, Copy)]
enum Role {
    Preprocessor(&'static str),
    /// `-ccbin`, which has had its effect when the host compiler was chosen.
    HostCompiler,
    SetsArch,
    SetsOutput,
    /// It changes only how nvcc goes about its work, which is ours to arrange.
    Dropped,
    Passed(Effect),
    /// Its value is a list of flags for another program.
    Forwarded(Effect),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Needed,
    Optional,
}

/// Where the flags were written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// They ship with a crate, and so may name nothing of one machine.
    Manifest,
    Variable,
}

/// Names, whether a value follows, and what the flag is to us.
#[rustfmt::skip]
const FLAGS: &[(&[&str], Value, Role)] = &[
    (&["-D", "--define-macro"], Value::Needed, Role::Preprocessor("-D")),
    (&["-U", "--undefine-macro"], Value::Needed, Role::Preprocessor("-U")),
    (&["-I", "--include-path"], Value::Needed, Role::Preprocessor("-I")),
    (&["-isystem", "--system-include"], Value::Needed, Role::Preprocessor("-isystem")),
    (&["-idirafter"], Value::Needed, Role::Preprocessor("-idirafter")),
    (&["-ccbin", "--compiler-bindir"], Value::Needed, Role::HostCompiler),
    (&["-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code",
       "--gpu-name"], Value::Optional, Role::SetsArch),
    (&["-o", "--output-file", "-odir", "--output-directory", "-c", "--compile", "-ptx", "--ptx",
       "-cubin", "--cubin", "-fatbin", "--fatbin", "-E", "--preprocess", "-lib", "--lib", "-dc",
       "--device-c", "-dlto", "--dlink-time-opt", "-M", "-MM", "-MD", "-MMD", "-MF", "-dryrun",
       "--dryrun", "-keep-dir", "--keep-dir", "-optf", "--options-file", "-rdc",
       "--relocatable-device-code"], Value::Optional, Role::SetsOutput),
    (&["-v", "--verbose"], Value::Optional, Role::Dropped),
    (&["-t", "--threads"], Value::Needed, Role::Dropped),
    (&["-lineinfo", "--generate-line-info"], Value::Optional, Role::Passed(Effect::LINE_INFO)),
    (&["-G", "--device-debug", "-g", "--debug"], Value::Optional, Role::Passed(Effect::DEBUG_INFO)),
    (&["-O", "--optimize", "-std", "--std",
       "-maxrregcount", "--maxrregcount", "-fmad", "--fmad", "-ftz", "--ftz",
       "-prec-div", "--prec-div", "-prec-sqrt", "--prec-sqrt", "-diag-suppress", "--diag-suppress",
       "-Werror", "--Werror", "-default-stream", "--default-stream", "-include", "--pre-include",
       "-diag-error", "--diag-error", "-diag-warn", "--diag-warn", "-m", "--machine",
       "-cudart", "--cudart", "-cudadevrt", "--cudadevrt", "-ftemplate-depth", "--ftemplate-depth",
       "-ftemplate-backtrace-limit", "--ftemplate-backtrace-limit",
       "-static-global-template-stub", "--static-global-template-stub",
       "-device-entity-has-hidden-visibility", "--device-entity-has-hidden-visibility"],
       Value::Needed, Role::Passed(Effect::KNOWN)),
    (&["-compress-mode", "--compress-mode", "-split-compile", "--split-compile", "-dopt", "--dopt",
       "-Ofc", "--Ofast-compile"], Value::Needed, Role::Passed(Effect::UNKNOWN)),
    (&["-no-compress", "--no-compress", "-res-usage", "--resource-usage"],
       Value::Optional, Role::Passed(Effect::UNKNOWN)),
    (&["-Xptxas", "--ptxas-options", "-Xcompiler", "--compiler-options"],
       Value::Needed, Role::Forwarded(Effect::KNOWN)),
    (&["-Xcicc", "-Xcudafe", "-Xfatbin", "--fatbin-options", "-Xnvlink", "--nvlink-options"],
       Value::Needed, Role::Forwarded(Effect::UNKNOWN)),
    (&["-use_fast_math", "--use_fast_math", "-expt-relaxed-constexpr", "--expt-relaxed-constexpr",
       "-expt-extended-lambda", "--expt-extended-lambda", "-extended-lambda", "--extended-lambda",
       "-w", "--disable-warnings", "-restrict", "--restrict", "-Wno-deprecated-gpu-targets",
       "--Wno-deprecated-gpu-targets", "-allow-unsupported-compiler",
       "--allow-unsupported-compiler", "-m64", "--m64", "-Wreorder", "--Wreorder",
       "-extra-device-vectorization", "--extra-device-vectorization",
       "-Wno-deprecated-declarations", "--Wno-deprecated-declarations",
       "-Wdefault-stream-launch", "--Wdefault-stream-launch", "-Wmissing-launch-bounds",
       "--Wmissing-launch-bounds", "-Wext-lambda-captures-this", "--Wext-lambda-captures-this",
       "-err-no", "--display-error-number"], Value::Optional, Role::Passed(Effect::KNOWN)),
];

/// A flag with an input that the cache cannot follow.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct UntrackedInput<'a> {
    pub(crate) flag: &'a str,
    /// The file or folder that it names. `None` if it asks about this machine's processor.
    pub(crate) path: Option<&'a str>,
}

impl Flags {
    /// Reads flags as a manifest lists them. One item may hold a flag and its value.
    pub fn from_manifest<'a>(items: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        Self::parse(items, Origin::Manifest)
    }

    /// Reads the words of one of nvcc's own variables.
    pub fn from_variable(words: &[String]) -> Result<Self> {
        // These are written for nvcc, which reads `-DA,B` as two macros.
        let split = |word: &String| match ["-D", "-U", "-I"]
            .into_iter()
            .find(|option| word.starts_with(option))
        {
            Some(option) => word[2..].split(',').map(|value| format!("{option}{value}")).collect(),
            None => vec![word.clone()],
        };
        let words: Vec<_> = words.iter().flat_map(split).collect();
        Self::parse(words.iter().map(String::as_str), Origin::Variable)
    }

    fn parse<'a>(items: impl IntoIterator<Item = &'a str>, origin: Origin) -> Result<Self> {
        let mut flags = Self::default();
        let mut items: VecDeque<_> =
            items.into_iter().map(str::trim).filter(|item| !item.is_empty()).collect();
        while let Some(item) = items.pop_front() {
            let (word, rest) = split_item(item);
            if let Some(rest) = rest {
                items.push_front(rest);
            }
            let (name, attached) = split_value(word);
            let row = FLAGS.iter().find(|(names, ..)| names.contains(&name));
            let (_, wanted, role) =
                row.copied().unwrap_or((&[], Value::Optional, Role::Passed(Effect::UNKNOWN)));
            let value = match attached {
                None if wanted == Value::Needed => Some(items.pop_front().ok_or_else(|| {
                    Error::input(format!("the flag `{name}` has no value")).hint("add one after it")
                })?),
                attached => attached,
            };
            if origin == Origin::Manifest {
                check_manifest_flag(item, attached, role)?;
            }
            flags.add(name, value, role)?;
        }
        Ok(flags)
    }

    fn add(&mut self, name: &str, value: Option<&str>, role: Role) -> Result<()> {
        let text = value.unwrap_or_default();
        let sets_arch = || {
            Error::input(format!("`{name}` cannot be among the flags, since it sets the arch"))
                .hint("remove it; set `archs` or a group's `only`, or pass `--arch`")
        };
        match role {
            Role::Preprocessor(option) => self.preprocess(option, text),
            Role::HostCompiler | Role::Dropped => Ok(()),
            Role::SetsArch => Err(sets_arch()),
            Role::SetsOutput if value == Some("false") => Ok(()),
            Role::SetsOutput => {
                let error = Error::input(format!(
                    "the flag `{name}` is not allowed, since it changes which files nvcc reads or writes"
                ));
                Err(error.hint("remove it; `output` chooses among fatbin, ptx and static, and `rdc = true` links device code"))
            }
            Role::Passed(effect) => {
                self.pass(value.map_or(name.to_owned(), |value| format!("{name}={value}")), effect)
            }
            Role::Forwarded(effect) => {
                // After `=`, nvcc would drop all that follows a space.
                let inner: Vec<_> =
                    text.split([',', ' ']).filter(|word| !word.is_empty()).collect();
                let names = || inner.iter().map(|word| split_value(word).0);
                if names().any(|name| name == "-arch" || name == "--gpu-name") {
                    return Err(sets_arch());
                }
                let positional =
                    ["-g", "-lineinfo", "--generate-line", "-fsanitize", "--coverage", "-flto"];
                let is_positional =
                    names().any(|name| positional.iter().any(|start| name.starts_with(start)));
                let effect = if is_positional { Effect::DEBUG_INFO } else { effect };
                self.pass(format!("{name}={}", inner.join(",")), effect)
            }
        }
    }

    /// For a known flag that nvcc gets as it is: whether a value follows it.
    pub fn takes_value(name: &str) -> Option<bool> {
        let (_, value, role) = FLAGS.iter().find(|(names, ..)| names.contains(&name))?;
        matches!(role, Role::Passed(_) | Role::Forwarded(_)).then_some(*value == Value::Needed)
    }

    /// Adds a flag that [`Self::takes_value`] knows.
    pub fn add_known(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let row = FLAGS.iter().find(|(names, ..)| names.contains(&name));
        self.add(name, value, row.map_or(Role::Passed(Effect::UNKNOWN), |(.., role)| *role))
    }

    /// The first flag whose result depends on more than the cache can follow.
    pub fn untracked_flag(&self, exists: impl Fn(&str) -> bool) -> Option<&str> {
        self.untracked_inputs(exists).first().map(|input| input.flag)
    }

    /// Adds an argument for nvcc as it is.
    pub fn pass(&mut self, flag: String, effect: Effect) -> Result<()> {
        check_plain(&flag)?;
        self.effect = self.effect.and(effect);
        self.nvcc.push(flag);
        Ok(())
    }

    /// The inputs that flags name and that leave no trace in the preprocessor's output.
    pub(crate) fn untracked_inputs(
        &self,
        exists: impl Fn(&str) -> bool,
    ) -> Vec<UntrackedInput<'_>> {
        // What these name is an input even while it is absent.
        const TAKE_A_PATH: [&str; 8] =
            ["-I", "-B", "-L", "-isystem", "-iquote", "-idirafter", "-imacros", "-include"];
        let is_understood = |flag: &str| {
            let row = FLAGS.iter().find(|(names, ..)| names.contains(&split_value(flag).0));
            matches!(row, Some((_, _, Role::Passed(_))))
        };
        let mut found = Vec::new();
        for flag in self.nvcc.iter().filter(|flag| !is_understood(flag)) {
            let mut previous = "";
            let words = flag.split([',', ' ']).filter(|word| !maps_a_path(word));
            for piece in words.flat_map(|word| word.split('=')).filter(|piece| !piece.is_empty()) {
                let attached = TAKE_A_PATH.iter().find_map(|option| piece.strip_prefix(option));
                let is_path = TAKE_A_PATH.contains(&previous) || exists(piece);
                let path = attached.filter(|path| !path.is_empty()).or(is_path.then_some(piece));
                if path.is_some() || piece == "native" {
                    found.push(UntrackedInput { flag, path });
                }
                previous = piece;
            }
        }
        found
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
        self.verbatim_preprocessor.extend_from_slice(&later.verbatim_preprocessor);
        self.search_path.extend_from_slice(&later.search_path);
        self.effect = self.effect.and(later.effect);
    }

    /// The headers that come before each source: nvcc's own, and those that `-include` names.
    pub fn pre_included(&self) -> impl Iterator<Item = &str> {
        let lists = self.nvcc.iter().filter_map(|flag| match split_value(flag) {
            ("-include" | "--pre-include", list) => list,
            _ => None,
        });
        lists.flat_map(|list| list.split(',')).chain(["cuda_runtime.h"])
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
    pub(crate) fn preprocessor_for_nvcc(&self) -> Option<Vec<String>> {
        let spell = |option: &String| {
            let is_plain = option.chars().all(|c| is_plain_char(c) || c == '=')
                && !option.starts_with("-idirafter")
                && !maps_a_path(option);
            is_plain.then(|| {
                option
                    .strip_prefix("-isystem")
                    .map_or(option.clone(), |folder| format!("-isystem={folder}"))
            })
        };
        self.preprocessor.iter().map(spell).collect()
    }

    /// Whether the user wants to read ptxas's report.
    pub(crate) fn asks_for_report(&self) -> bool {
        let is_verbose = |flag: &String| match split_value(flag) {
            ("-Xptxas" | "--ptxas-options" | "-Xnvlink" | "--nvlink-options", Some(list)) => {
                list.split(',').any(|inner| inner == "-v" || inner == "--verbose")
            }
            _ => false,
        };
        self.has("resource-usage") || self.has("res-usage") || self.nvcc.iter().any(is_verbose)
    }

    pub(crate) fn asks_for_host_debug_info(&self) -> bool {
        self.nvcc.iter().any(|flag| match split_value(flag) {
            ("-g" | "--debug", _) => true,
            ("-Xcompiler" | "--compiler-options", Some(list)) => {
                list.split(',').any(|inner| inner.starts_with("-g") && inner != "-g0")
            }
            _ => false,
        })
    }

    /// Whether the user has chosen how many threads a compiler gets.
    pub(crate) fn sets_threads(&self) -> bool {
        self.nvcc.iter().any(|flag| flag.contains("split-compile"))
    }

    /// Whether nvcc gets the flag with this long name, under one dash or two.
    pub fn has(&self, long_name: &str) -> bool {
        self.nvcc.iter().any(|flag| split_value(flag).0.trim_start_matches('-') == long_name)
    }
}

/// Whether it has gcc spell a path in another way. Nothing is read from that path.
pub(crate) fn maps_a_path(flag: &str) -> bool {
    flag.contains("-prefix-map=")
}

fn check_manifest_flag(item: &str, attached_value: Option<&str>, role: Role) -> Result<()> {
    let has_another_flag =
        |value: &str| value.split_whitespace().skip(1).any(|word| word.starts_with('-'));
    match role {
        Role::HostCompiler => Err(Error::input(
            "`flags` names the host compiler, whose path differs between machines",
        )
        .hint("remove `-ccbin`; set `host-compiler`, or NVCC_CCBIN where it is needed")),
        Role::Forwarded(_) => Ok(()),
        _ if attached_value.is_some_and(has_another_flag) => Err(Error::input(format!(
            "{item:?} looks like several flags in one string"
        ))
        .hint(
            "give each its own item of the list; a macro whose value has spaces goes in `defines`",
        )),
        _ => Ok(()),
    }
}

/// `"-Xcompiler -fPIC"` is a word and a rest, and `"-DGREETING=a b"` is one word.
fn split_item(item: &str) -> (&str, Option<&str>) {
    match item.split_once(char::is_whitespace) {
        Some((name, rest)) if name.starts_with('-') && split_value(name).1.is_none() => {
            (name, Some(rest.trim_start()))
        }
        _ => (item, None),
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
        Some(c) => {
            Err(Error::input(format!("the flag {flag:?} holds {c:?}, which is not allowed"))
                .note("nvcc would hand it to a shell")
                .hint("put macros in `defines` and folders in `include`, where any text is safe"))
        }
    }
}

pub fn check_macro_name(name: &str) -> Result<()> {
    if is_identifier(name) {
        return Ok(());
    }
    Err(Error::input(format!("{name:?} cannot name a macro")).hint("use letters, digits and `_`"))
}

/// Arguments as gcc and clang read them from `@file`.
pub(crate) fn response_file<'a>(arguments: impl IntoIterator<Item = &'a String>) -> String {
    let quote =
        |text: &String| format!("\"{}\"\n", text.replace('\\', "\\\\").replace('"', "\\\""));
    arguments.into_iter().map(quote).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defines_and_folders_bypass_nvcc() {
        let flags =
            Flags::from_manifest(["-DL=1,$(x) y", "-I", "a b", "-O3", "-Xcompiler -fPIC"]).unwrap();
        assert_eq!(flags.preprocessor, ["-DL=1,$(x) y", "-Ia b"]);
        assert_eq!(flags.nvcc, ["-O=3", "-Xcompiler=-fPIC"]);
        assert_eq!(flags.effect, Effect::KNOWN);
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
            assert!(Flags::from_manifest([flag]).unwrap_err().hint.is_some(), "{flag}");
        }
    }

    #[test]
    fn a_forwarded_list_keeps_every_flag_however_it_is_spelled() {
        let lists: [&[&str]; 4] =
            [&["-Xptxas", "-v -O0"], &["-Xptxas -v -O0"], &["-Xptxas=-v -O0"], &["-Xptxas=-v,-O0"]];
        for items in lists {
            assert_eq!(
                Flags::from_manifest(items.iter().copied()).unwrap().nvcc,
                ["-Xptxas=-v,-O0"]
            );
        }
        let words = ["-Xcompiler", "-O2 -Wall", "-DA,B", "-ccbin=g++"].map(str::to_owned);
        let flags = Flags::from_variable(&words).unwrap();
        assert_eq!(
            (flags.nvcc, flags.preprocessor),
            (vec!["-Xcompiler=-O2,-Wall".into()], vec!["-DA".into(), "-DB".into()])
        );
        assert!(Flags::from_manifest(["-O3 -w"]).unwrap_err().message.contains("several flags"));
    }

    #[test]
    fn a_file_or_the_processor_inside_a_flag_is_untracked() {
        let paths = |flag| {
            let flags = Flags::from_manifest([flag]).unwrap();
            let untracked = flags.untracked_inputs(|path| path == "F");
            Vec::from_iter(untracked.iter().map(|input| input.path.map(str::to_owned)))
        };
        for flag in
            ["-Xptxas=--options-file,F", "-Xcompiler=-specs=F", "-Xcompiler=-IF", "--new-flag=F"]
        {
            assert_eq!(paths(flag), [Some("F".to_owned())], "{flag}");
        }
        for flag in ["-Xcompiler=-iquote,absent", "-Xcompiler=-Iabsent"] {
            assert_eq!(paths(flag), [Some("absent".to_owned())], "{flag}");
        }
        assert_eq!(paths("-Xcompiler=-march=native"), [None]);
        assert!(paths("-include=F").is_empty() && paths("-Xcompiler=-O2,-Wall").is_empty());
    }

    #[test]
    fn line_info_and_unknown_flags_rule_out_shortcuts() {
        let effect = |flag| Flags::from_manifest([flag]).unwrap().effect;
        assert_eq!(effect("-lineinfo"), Effect::LINE_INFO);
        assert_eq!(
            Flags::from_manifest(["-lineinfo", "--new"]).unwrap().effect,
            Effect::DEBUG_INFO
        );
        assert_eq!(effect("-Xcompiler=-O2,-g3"), Effect::DEBUG_INFO);
        assert_eq!(effect("--compress-mode=size"), Effect::UNKNOWN);
    }
}
