//! Turns the nvcc calls of a crate's old builder into `[package.metadata.gpu]`. It does no IO.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use glob::Pattern;
use gpu_core::{arch::Arch, config::Output};
use gpu_wrapper::command_line::{CommandLine, Mode, Role};
use toml_edit::{Array, InlineTable, Table, Value, value};

use super::{CONFIG, sources::without_dots, toml_file::TomlFile};

/// gpu-build sees to these by itself, or they change no code.
#[rustfmt::skip]
const NOT_NEEDED: &[&str] = &[
    "-Xcompiler=-fPIC", "-Xcompiler=-ffunction-sections", "-Xcompiler=-fdata-sections",
    "-Xcompiler=-m64", "-m64", "-rdc=true",
];

/// One call of the old builder.
pub(super) struct OldCall {
    pub(super) source: PathBuf,
    /// Where it ran.
    pub(super) folder: PathBuf,
    pub(super) line: CommandLine,
    /// Its archs, if it named them and they leave out a target of the project.
    pub(super) only: Vec<Arch>,
}

#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct SharedSettings {
    output: String,
    rdc: bool,
    only: Vec<Arch>,
    include: Vec<String>,
    defines: BTreeMap<String, Option<String>>,
    flags: Vec<String>,
}

#[derive(Debug, Default)]
pub(super) struct Port {
    sets: BTreeMap<SharedSettings, BTreeSet<String>>,
    /// What the manifest cannot say.
    pub(super) left_out: BTreeSet<String>,
}

impl Port {
    /// `root` is the package's folder. Nothing in the `store` needs naming, and nothing under
    /// `out_dir` can be named.
    pub(super) fn new(calls: &[OldCall], root: &Path, out_dir: &Path, store: &Path) -> Self {
        let mut port = Self::default();
        let in_package = |path: &Path| {
            let path = without_dots(path);
            let inner = path.strip_prefix(root).ok().filter(|_| !path.starts_with(out_dir))?;
            Some(if inner == Path::new("") { ".".to_owned() } else { inner.display().to_string() })
        };
        for OldCall { source, folder, line, only } in calls {
            let Some(name) = in_package(source) else {
                port.left_out.insert(format!(
                    "the source {}: add it with `Build::source`",
                    source.display()
                ));
                continue;
            };
            let output = match line.mode {
                Mode::Ptx => Output::Ptx,
                Mode::Cubin | Mode::Fatbin => Output::Fatbin,
                _ => Output::Static,
            };
            let rdc = line.flags.has("rdc");
            let mut settings = SharedSettings {
                output: output.to_string(),
                rdc,
                only: only.clone(),
                ..Default::default()
            };
            let needed = line.flags.nvcc.iter().filter(|flag| !NOT_NEEDED.contains(&flag.as_str()));
            settings.flags.extend(needed.map(|flag| flag.replace("-O=", "-O")));
            for argument in &line.arguments {
                match argument.role {
                    Role::Preprocessor(option) => {
                        for item in argument.value.split(',') {
                            let path = folder.join(item);
                            match (option, item.split_once('='), in_package(&path)) {
                                ("-D", Some((name, text)), _) => {
                                    settings
                                        .defines
                                        .insert(name.to_owned(), Some(text.replace("\\\"", "\"")));
                                }
                                ("-D", None, _) => {
                                    drop(settings.defines.insert(item.to_owned(), None))
                                }
                                ("-U", ..) => settings.flags.push(format!("-U{item}")),
                                _ if path.starts_with(store) => {}
                                (_, _, Some(inner)) if settings.include.contains(&inner) => {}
                                (_, _, Some(inner)) => settings.include.push(inner),
                                _ => drop(port.left_out.insert(format!(
                                    "the folder {item}: add it with `Build::include`"
                                ))),
                            }
                        }
                    }
                    Role::Unknown
                        if !["-v", "--verbose"].contains(&argument.words[0].as_str())
                            && line.not_understood.is_some() =>
                    {
                        port.left_out.insert(format!(
                            "the flag `{}`: add it to `flags` if it is needed",
                            argument.words.join(" ")
                        ));
                    }
                    _ => {}
                }
            }
            port.sets.entry(settings).or_default().insert(name);
        }
        port
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    /// `globs` stand for `all` the crate's sources. Gives what was written for `sources`.
    pub(super) fn write(
        &self,
        manifest: &mut TomlFile,
        all: &[String],
        globs: &BTreeSet<String>,
    ) -> Vec<String> {
        manifest.add(CONFIG, Table::new());
        let needs_groups =
            self.sets.len() > 1 || self.sets.keys().any(|settings| !settings.only.is_empty());
        if needs_groups {
            manifest.add(&format!("{CONFIG}.sources"), value(Array::new()));
        }
        let mut written = Vec::new();
        for (index, (settings, sources)) in self.sets.iter().enumerate() {
            let table = if needs_groups {
                format!("{CONFIG}.groups.{}_{}", settings.output, index + 1)
            } else {
                CONFIG.to_owned()
            };
            manifest.add(&table, Table::new());
            let mut add = |key: &str, item: Value| manifest.add(&format!("{table}.{key}"), item);
            let is_all =
                sources.len() == all.len() && all.iter().all(|file| sources.contains(file));
            let patterns = if is_all {
                globs.clone()
            } else {
                sources.iter().map(|file| Pattern::escape(file)).collect()
            };
            add("sources", Array::from_iter(&patterns).into());
            written.extend(patterns);
            add("output", settings.output.as_str().into());
            if settings.rdc {
                add("rdc", true.into());
            }
            let only = Vec::from_iter(settings.only.iter().map(|arch| arch.bare()));
            for (key, list) in
                [("only", &only), ("include", &settings.include), ("flags", &settings.flags)]
            {
                if !list.is_empty() {
                    add(key, Array::from_iter(list).into());
                }
            }
            let define =
                |text: &Option<String>| text.as_deref().map_or(Value::from(true), Value::from);
            let defines = InlineTable::from_iter(
                settings.defines.iter().map(|(name, text)| (name, define(text))),
            );
            if !defines.is_empty() {
                add("defines", defines.into());
            }
        }
        written
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table for these calls, each of which ends in its source, and what it leaves out.
    fn ported(lines: &[&str]) -> (String, Vec<String>) {
        let call = |line: &&str| {
            let words = Vec::from_iter(line.split(' ').map(str::to_owned));
            let source = Path::new("/p").join(words.last().unwrap());
            OldCall {
                source,
                folder: "/p".into(),
                line: CommandLine::parse(&words, &|_| None),
                only: Vec::new(),
            }
        };
        let calls = Vec::from_iter(lines.iter().map(call));
        let port = Port::new(&calls, "/p".as_ref(), "/p/target/out".as_ref(), "/store".as_ref());
        let mut manifest = TomlFile::open("/nowhere/Cargo.toml".as_ref()).unwrap();
        port.write(&mut manifest, &["k/a.cu".into()], &["k/**/*.cu".to_owned()].into());
        gpu_core::config::Kernels::from_manifest(&manifest.text(), "Cargo.toml").unwrap();
        (manifest.text(), port.left_out.into_iter().collect())
    }

    #[test]
    fn the_table_has_what_the_call_had() {
        let line = "-ccbin=c++ -Xcompiler -fPIC -O3 -DTILE=128 -DFAST -UX -I./inc -I /store/include \
            --default-stream per-thread -c k/a.cu";
        insta::assert_snapshot!(ported(&[line]).0, @r#"
        [package.metadata.gpu]
        sources = ["k/**/*.cu"]
        output = "static"
        include = ["inc"]
        flags = ["-O3", "--default-stream=per-thread", "-UX"]
        defines = { FAST = true, TILE = "128" }
        "#);
    }

    #[test]
    fn calls_that_differ_become_groups_and_what_is_generated_is_named() {
        let (table, left_out) =
            ported(&["--ptx k/a.cu", "-c -Itarget/out --new k/b.cu", "-c target/out/gen.cu"]);
        assert!(table.contains("groups.ptx_1]") && table.contains("groups.static_2]"), "{table}");
        let starts =
            ["the flag `--new`", "the folder target/out", "the source /p/target/out/gen.cu"];
        assert!(
            left_out.len() == 3
                && left_out.iter().zip(starts).all(|(line, start)| line.starts_with(start))
        );
    }
}
