//! Reads cargo's config. cargo-config2 finds the files, but does not follow their `include` keys.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use cargo_metadata::cargo_platform::{Cfg, Platform};
use gpu_core::Error;
use gpu_host::{cmd, command::Cmd, env, lockfile};
use itertools::Itertools;
use toml::{Table, Value};

/// All that cargo reads in one folder.
pub(crate) struct CargoConfig {
    /// The one whose values win comes first.
    files: Vec<ConfigFile>,
}

struct ConfigFile {
    path: PathBuf,
    table: Table,
}

/// An entry of `[env]`.
pub(crate) struct ConfiguredVariable<'a> {
    pub(crate) value: String,
    pub(crate) force: bool,
    /// The config that gives its value.
    pub(crate) file: &'a Path,
}

impl CargoConfig {
    /// The config of the current folder.
    pub(crate) fn load() -> Result<Self> {
        Self::from_files(cargo_config2::Walk::new(&std::env::current_dir()?))
    }

    fn from_files(nearest_first: impl IntoIterator<Item = PathBuf>) -> Result<Self> {
        let mut config = Self { files: Vec::new() };
        nearest_first.into_iter().try_for_each(|path| config.read(path, &[]))?;
        Ok(config)
    }

    /// A file wins over those that it includes, and a later one of those over an earlier one.
    fn read(&mut self, path: PathBuf, included_by: &[PathBuf]) -> Result<()> {
        let refusal = |why: &str| {
            Error::input(format!("cargo's config {} cannot be read", path.display()))
                .note(why.trim())
                .hint("correct the file, or the `include` that names it")
        };
        let real = path.canonicalize().map_err(|error| refusal(&error.to_string()))?;
        if included_by.contains(&real) {
            return Err(refusal("it includes itself").into());
        }
        // The parser's whole error quotes the line, which may hold a token.
        let table: Table = toml::from_str(&lockfile::read_text(&path)?)
            .map_err(|error: toml::de::Error| refusal(error.message()))?;
        let mut included = Vec::new();
        for entry in table.get("include").and_then(Value::as_array).into_iter().flatten() {
            let name = entry.get("path").unwrap_or(entry).as_str();
            let file =
                path.with_file_name(name.ok_or_else(|| refusal("an `include` has no path"))?);
            if file.exists() || entry.get("optional").and_then(Value::as_bool) != Some(true) {
                included.push(file);
            }
        }
        self.files.push(ConfigFile { path, table });
        let included_by = [included_by, &[real]].concat();
        included.into_iter().rev().try_for_each(|file| self.read(file, &included_by))
    }

    pub(crate) fn keep_files(&mut self, is_kept: impl Fn(&Path) -> bool) {
        self.files.retain(|file| is_kept(&file.path));
    }

    /// The value that each file has for a dotted key, the winning one first.
    fn values<'a>(&'a self, keys: &[&str]) -> impl Iterator<Item = (&'a Value, &'a ConfigFile)> {
        self.files.iter().filter_map(move |file| {
            let (first, rest) = keys.split_first()?;
            let value =
                rest.iter().try_fold(file.table.get(*first)?, |value, key| value.get(key))?;
            Some((value, file))
        })
    }

    /// The names in a top-level table, over all the files.
    fn names_in(&self, table: &str) -> Vec<&str> {
        let tables = self.files.iter().filter_map(|file| file.table.get(table)?.as_table());
        tables.flat_map(Table::keys).map(String::as_str).sorted().dedup().collect()
    }

    pub(crate) fn env(&self) -> BTreeMap<&str, ConfiguredVariable<'_>> {
        let variable = |name| {
            let is_on = |key| {
                self.values(&["env", name, key]).find_map(|(value, _)| value.as_bool())
                    == Some(true)
            };
            let (text, file) = self.values(&["env", name]).find_map(|(entry, file)| {
                Some((entry.get("value").unwrap_or(entry).as_str()?, file))
            })?;
            let value = if is_on("relative") {
                file.root().join(text).to_string_lossy().into_owned()
            } else {
                text.to_owned()
            };
            Some((name, ConfiguredVariable { value, force: is_on("force"), file: &file.path }))
        };
        self.names_in("env").into_iter().filter_map(variable).collect()
    }

    /// Whether the profile is `release`, or inherits from it. `manifest` is the workspace's.
    pub(crate) fn is_release(&self, profile: &str, manifest: &Table) -> bool {
        let parent = |name: &str| {
            let in_manifest = || manifest.get("profile")?.get(name)?.get("inherits")?.as_str();
            let built_in = (name == "bench").then_some("release");
            let configured = self.words(&["profile", name, "inherits"]).pop();
            configured.or_else(|| in_manifest().or(built_in).map(str::to_owned))
        };
        let mut chain = vec![profile.to_owned()];
        while let Some(next) = parent(&chain[0]).filter(|next| !chain.contains(next)) {
            chain.insert(0, next);
        }
        chain[0] == "release"
    }

    /// The `rustc` or `rustdoc` that cargo would start.
    pub(crate) fn tool(&self, name: &str) -> PathBuf {
        let configured = || {
            let (value, file) = self.values(&["build", name]).next()?;
            Some(file.program(value.as_str()?))
        };
        let variables = [name.to_uppercase(), variable_for(&["build", name])];
        variables.iter().find_map(|name| env::path(name)).or_else(configured).unwrap_or(name.into())
    }

    /// What `rustc --print WHAT` says, with these other arguments.
    pub(crate) fn ask_rustc(&self, what: &str, arguments: &[String]) -> Result<String, Error> {
        let rustc = self.tool("rustc");
        let printed = cmd!("{rustc} --print {what} {arguments...}")?
            .read()
            .map_err(|error| error.hint(format!("check that `rustc --print {what}` works")))?;
        Ok(printed.trim_end().to_owned())
    }

    /// The program and arguments that cargo puts before a test program. Empty if there are none.
    pub(crate) fn runner(&self) -> Result<Vec<String>> {
        let triple = match self.words(&["build", "target"]).pop() {
            Some(triple) if triple != "host-tuple" => triple,
            _ => self.ask_rustc("host-tuple", &[])?,
        };
        let own = self.command(&["target", &triple, "runner"]);
        let mut conditional = Vec::new();
        for name in self.names_in("target") {
            if let Ok(platform @ Platform::Cfg(_)) = name.parse() {
                conditional.push((platform, self.command(&["target", name, "runner"])));
            }
        }
        conditional.retain(|(_, runner)| !runner.is_empty());
        if !own.is_empty() || conditional.is_empty() {
            return Ok(own);
        }
        let arguments =
            [vec!["--target".to_owned(), triple.clone()], self.rustflags(&triple)].concat();
        let cfgs: Vec<Cfg> =
            self.ask_rustc("cfg", &arguments)?.lines().flat_map(str::parse).collect();
        conditional.retain(|(platform, _)| platform.matches(&triple, &cfgs));
        if conditional.len() > 1 {
            return Err(Error::input("several runners in cargo's config match this target")
                .notes(
                    conditional.iter().map(|(platform, _)| format!("target.'{platform}'.runner")),
                )
                .hint("keep only one of them")
                .into());
        }
        Ok(conditional.pop().map(|(_, runner)| runner).unwrap_or_default())
    }

    fn rustflags(&self, triple: &str) -> Vec<String> {
        let sources = [
            env::text("CARGO_ENCODED_RUSTFLAGS")
                .map(|list| list.split('\x1f').map(Into::into).collect()),
            env::text("RUSTFLAGS").as_deref().map(split),
            Some(self.words(&["target", triple, "rustflags"])),
            Some(self.words(&["build", "rustflags"])),
        ];
        sources.into_iter().flatten().find(|flags| !flags.is_empty()).unwrap_or_default()
    }

    /// A string of words, or a list, from the key's variable or else the winning file.
    fn words(&self, keys: &[&str]) -> Vec<String> {
        if let Some(text) = env::text(&variable_for(keys)) {
            return split(&text);
        }
        match self.values(keys).next() {
            Some((Value::String(text), _)) => split(text),
            Some((Value::Array(list), _)) => {
                list.iter().filter_map(Value::as_str).map(Into::into).collect()
            }
            _ => Vec::new(),
        }
    }

    /// As `words`, where the first names a program and can be run from any folder.
    fn command(&self, keys: &[&str]) -> Vec<String> {
        let mut words = self.words(keys);
        if let Some(program) = words.first_mut().filter(|program| program.contains('/')) {
            let path = match self.values(keys).next() {
                Some((_, file)) if env::text(&variable_for(keys)).is_none() => {
                    file.program(program)
                }
                _ => std::path::absolute(&*program).unwrap_or_else(|_| program.as_str().into()),
            };
            *program = path.to_string_lossy().into_owned();
        }
        words
    }
}

impl ConfigFile {
    /// Where its relative paths start: the folder above its own.
    fn root(&self) -> &Path {
        self.path.ancestors().nth(2).unwrap_or(Path::new("/"))
    }

    /// A name with no slash is left for `PATH`.
    fn program(&self, name: &str) -> PathBuf {
        if name.contains('/') { self.root().join(name) } else { name.into() }
    }
}

fn variable_for(keys: &[&str]) -> String {
    format!("CARGO_{}", keys.join("_")).to_uppercase().replace(['-', '.'], "_")
}

fn split(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use gpu_host::files;

    use super::*;

    /// The first file is the one that cargo finds.
    fn load(root: &Path, texts: &[(&str, &str)]) -> Result<CargoConfig> {
        let path = |name| root.join(".cargo").join(name);
        for (name, text) in texts {
            files::write_atomically(&path(*name), text.as_bytes()).unwrap();
        }
        CargoConfig::from_files([path(texts[0].0)])
    }

    #[test]
    fn a_file_wins_over_its_includes_and_a_later_include_over_an_earlier_one() {
        let root = tempfile::tempdir().unwrap();
        let main = "include = ['sub/a.toml', { path = 'b.toml' }, { path = 'no.toml', optional = true }]\n\
            env.A = 'main'";
        let first = "[env]\nA = 'a'\nB = 'a'\nC = { value = 'c', relative = true, force = true }";
        let texts = [("config.toml", main), ("sub/a.toml", first), ("b.toml", "env.B = 'b'")];
        let config = load(root.path(), &texts).unwrap();
        let env = config.env();
        assert_eq!([&env["A"].value, &env["B"].value], ["main", "b"]);
        assert_eq!(env["B"].file, root.path().join(".cargo/b.toml"));
        assert_eq!(Path::new(&env["C"].value), root.path().join(".cargo/c"));
        assert!(env["C"].force && !env["B"].force);
    }

    #[test]
    fn a_missing_or_circular_include_is_refused() {
        let root = tempfile::tempdir().unwrap();
        for text in
            ["include = ['absent.toml']", "include = ['../.cargo/config.toml']", "include = [1]"]
        {
            assert!(load(root.path(), &[("config.toml", text)]).is_err(), "{text}");
        }
    }

    #[test]
    fn a_profile_is_a_release_if_its_chain_ends_there() {
        let root = tempfile::tempdir().unwrap();
        let config =
            load(root.path(), &[("config.toml", "profile.ship.inherits = 'dist'")]).unwrap();
        let manifest =
            "[profile]\ndist.inherits = 'bench'\nfast.inherits = 'test'\nown.inherits = 'own'";
        let manifest = toml::from_str(manifest).unwrap();
        let is_release = |name| config.is_release(name, &manifest);
        assert!(["release", "bench", "dist", "ship"].into_iter().all(is_release));
        assert!(!["dev", "test", "fast", "own"].into_iter().any(is_release));
    }

    #[test]
    fn the_runner_is_the_triples_own_or_else_the_one_whose_cfg_matches() {
        let root = tempfile::tempdir().unwrap();
        let included =
            "target.'cfg(windows)'.runner = 'wine'\ntarget.'cfg(unix)'.runner = 'bin/run -x'";
        let runner = |main: &str| {
            let main = format!(
                "include = ['a.toml']\nbuild.target = 'riscv64gc-unknown-linux-gnu'\n{main}"
            );
            load(root.path(), &[("config.toml", &main), ("a.toml", included)]).unwrap().runner()
        };
        assert_eq!(runner("").unwrap(), [root.path().join("bin/run").to_str().unwrap(), "-x"]);
        let own = "target.riscv64gc-unknown-linux-gnu.runner = ['qemu', 'a b']";
        assert_eq!(runner(own).unwrap(), ["qemu", "a b"]);
        assert!(runner("target.'cfg(all())'.runner = 'other'").is_err());
    }
}
