//! Finds and reads the configuration files of conda and mamba.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use gpu_core::{Error, Result, vars};
use gpu_host::{env, files};
use serde::Deserialize;

/// A list in which any entry may have been left empty.
pub(crate) type ChannelList = Vec<Option<String>>;
pub(crate) type ByChannel<T> = Option<HashMap<String, Option<T>>>;

/// The keys of one file that say where a channel is, and how to reach it.
#[derive(Debug, Default, Deserialize)]
pub(crate) struct Condarc {
    #[serde(skip)]
    pub(crate) path: PathBuf,
    #[serde(alias = "channel")]
    pub(crate) channels: Option<ChannelList>,
    pub(crate) default_channels: Option<ChannelList>,
    pub(crate) channel_alias: Option<String>,
    pub(crate) custom_channels: ByChannel<String>,
    pub(crate) custom_multichannels: ByChannel<ChannelList>,
    pub(crate) mirrored_channels: ByChannel<ChannelList>,
    #[serde(alias = "verify_ssl")]
    pub(crate) ssl_verify: Option<String>,
    pub(crate) proxy_servers: Option<HashMap<String, Option<String>>>,
}

impl Condarc {
    /// Every file that exists, the strongest first.
    pub(crate) fn read_all() -> Vec<Result<Self>> {
        let places = search_path(env::path, std::env::home_dir().as_deref());
        let paths = places.into_iter().flat_map(files_at).rev();
        paths.map(|path| Self::parse(&path, &fs_err::read(&path).map_err(unreadable)?)).collect()
    }

    pub(crate) fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        // Other keys may hold text in an old encoding, and so may comments.
        let text = String::from_utf8_lossy(bytes);
        let parsed: Option<Self> = serde_saphyr::from_str(&text).map_err(|error| {
            // The parser's own message quotes the file, which may hold a password.
            let line = error.location().map(|place| format!("see line {}", place.line()));
            Error::input(format!("{} is not a valid condarc file", path.display()))
                .notes(line)
                .hint(format!("correct its YAML, or name a mirror in {}", vars::MIRROR))
        })?;
        Ok(Self { path: path.to_owned(), ..parsed.unwrap_or_default() })
    }
}

fn unreadable(error: std::io::Error) -> Error {
    Error::machine(error.to_string())
        .hint(format!("make that file readable, or name a mirror in {}", vars::MIRROR))
}

/// conda's search path with mamba's files in their places, the weakest first.
fn search_path(variable: impl Fn(&str) -> Option<PathBuf>, home: Option<&Path>) -> Vec<PathBuf> {
    let in_home = |name| home.map(|home| home.join(name));
    let in_folder = |folder: Option<PathBuf>| {
        [".condarc", "condarc", "condarc.d", ".mambarc"]
            .map(|name| Some(folder.as_ref()?.join(name)))
    };
    // conda sets CONDA_ROOT only for itself. A shell has CONDA_EXE, which is `bin/conda` there.
    let root = variable("CONDA_ROOT")
        .or_else(|| Some(variable("CONDA_EXE")?.parent()?.parent()?.to_owned()));
    let folders = [
        Some("/etc/conda".into()),
        Some("/var/lib/conda".into()),
        root,
        variable("MAMBA_ROOT_PREFIX"),
        variable("XDG_CONFIG_HOME").map(|folder| folder.join("conda")),
        in_home(".config/conda"),
        in_home(".conda"),
    ];
    let mut places: Vec<_> = folders.into_iter().flat_map(in_folder).collect();
    places.extend([in_home(".condarc"), in_home(".mambarc")]);
    places.extend(in_folder(variable("CONDA_PREFIX")));
    places.extend([variable("CONDARC"), variable("MAMBARC")]);
    places.into_iter().flatten().collect()
}

/// The file itself, or the YAML files of a folder by name.
fn files_at(place: PathBuf) -> Vec<PathBuf> {
    if place.is_file() {
        return vec![place];
    }
    let is_yaml = |path: &Path| path.extension().is_some_and(|end| end == "yml" || end == "yaml");
    files::children(&place, "").into_iter().filter(|path| is_yaml(path) && path.is_file()).collect()
}

/// Replaces `$NAME` and `${NAME}`. Like conda, it leaves a variable that is not set as written.
pub(crate) fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = text.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let braced = part.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        let end = part.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
        let (name, rest) = braced.unwrap_or(part.split_at(end.unwrap_or(part.len())));
        match variable(name) {
            Some(value) => expanded.extend([&value, rest]),
            None => expanded.extend(["$", part]),
        }
    }
    expanded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Condarc> {
        Condarc::parse(Path::new("/a/.condarc"), text.as_bytes())
    }

    #[test]
    fn files_are_read_as_people_save_them() {
        for text in [
            "\u{feff}channel_alias: http://a.test\r\nssl_verify: false\r\n",
            "# mine\n---\n\"channel_alias\": 'http://a.test' #!final\nproxy_servers: {http: x}",
            "channels:\n  -\ncustom_channels:\n  conda-forge: ~\nchannel_alias:\n  http://a.test",
        ] {
            assert_eq!(parse(text).unwrap().channel_alias.unwrap(), "http://a.test", "{text}");
        }
        for text in ["", "\u{feff}", "# nothing\r\n", "---\n", "{}", "channel_alias: null"] {
            assert_eq!(parse(text).unwrap().channel_alias, None, "{text}");
        }
    }

    #[test]
    fn a_broken_file_is_named_but_not_quoted() {
        for line in ["channels: http://me:secret@a.test", "channel_alias: ['secret' 'x']"] {
            let message = parse(&format!("a: 1\n{line}\n")).unwrap_err().to_string();
            assert!(message.contains("/a/.condarc") && message.contains("line 2"), "{message}");
            assert!(!message.contains("secret"), "{message}");
        }
    }

    #[test]
    fn the_search_path_goes_from_the_system_to_the_named_files() {
        let variable =
            |name: &str| (name != "CONDA_ROOT").then(|| PathBuf::from(format!("/{name}/bin/x")));
        let places = search_path(variable, Some(Path::new("/home")));
        let ranks = [
            "/etc/conda/.condarc",
            "/var/lib/conda/condarc.d",
            "/CONDA_EXE/.condarc",
            "/MAMBA_ROOT_PREFIX/bin/x/.mambarc",
            "/XDG_CONFIG_HOME/bin/x/conda/condarc",
            "/home/.config/conda/condarc",
            "/home/.conda/condarc",
            "/home/.condarc",
            "/home/.mambarc",
            "/CONDA_PREFIX/bin/x/.condarc",
            "/CONDARC/bin/x",
            "/MAMBARC/bin/x",
        ]
        .map(|path| places.iter().position(|place| place == Path::new(path)).expect(path));
        assert!(ranks.is_sorted(), "{ranks:?}");
    }

    #[test]
    fn only_variables_that_are_set_are_replaced() {
        let variable = |name: &str| (name == "A_1").then(|| "x".to_owned());
        assert_eq!(expand("$A_1/${A_1}y/$B/${B}/${A_1/é$", variable), "x/xy/$B/${B}/${A_1/é$");
    }
}
