//! Which package a file belongs to, from the records that package managers keep.

use std::{
    fmt,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_host::{env, files};
use serde::{Deserialize, Serialize};

use crate::foreign::stdout_of;

/// A package that installed a library.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub name: String,
    pub version: String,
    #[serde(flatten)]
    pub manager: Manager,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "manager")]
pub enum Manager {
    /// `python` is `None` for a folder that belongs to no interpreter, as with `pip --target`.
    Pip {
        site: PathBuf,
        python: Option<PathBuf>,
    },
    Conda {
        prefix: PathBuf,
        build: String,
    },
    Dpkg,
    Rpm,
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let manager = match self.manager {
            Manager::Pip { .. } => "pip",
            Manager::Conda { .. } => "conda",
            Manager::Dpkg => "dpkg",
            Manager::Rpm => "rpm",
        };
        write!(f, "{manager} {} {}", self.name, self.version)
    }
}

/// Runs in the child. Pip comes first, since it also installs inside the others' folders.
pub(crate) fn of(path: &Path) -> Option<Owner> {
    let file = path.canonicalize().ok()?;
    pip(path)
        .or_else(|| pip(&file))
        .or_else(|| conda(&file))
        .or_else(|| dpkg(&file))
        .or_else(|| rpm(&file))
}

fn pip(path: &Path) -> Option<Owner> {
    let size = path.metadata().ok()?.len();
    path.ancestors().skip(1).find_map(|site| {
        let entry = format!("{},", path.strip_prefix(site).ok()?.display());
        let claim = |info: PathBuf| {
            let record = info.join("RECORD");
            let listing = std::fs::read_to_string(&record).ok()?;
            let line = listing.lines().find(|line| line.starts_with(&entry))?;
            Some((
                line.ends_with(&format!(",{size}")),
                record.metadata().ok()?.modified().ok(),
                info,
            ))
        };
        // The `-cu12` and `-cu13` wheels of a library overwrite each other, and both list the file.
        let (.., info) = with_extension(site, "dist-info").filter_map(claim).max()?;
        let metadata = std::fs::read_to_string(info.join("METADATA")).ok()?;
        let field = |key| metadata.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        Some(Owner {
            name: field("Name:")?.to_owned(),
            version: field("Version:")?.to_owned(),
            manager: Manager::Pip { site: site.to_owned(), python: interpreter(site) },
        })
    })
}

/// From `PREFIX/lib/python3.12/site-packages`. The system's interpreter also installs under
/// `/usr/local` and `~/.local`, where it has no program.
fn interpreter(site: &Path) -> Option<PathBuf> {
    let name = site.parent()?.file_name()?.to_str().filter(|name| name.starts_with("python"))?;
    let prefixes = [site.ancestors().nth(3)?, Path::new("/usr/local"), Path::new("/usr")];
    prefixes.iter().map(|prefix| prefix.join("bin").join(name)).find(|it| env::is_program(it))
}

fn conda(file: &Path) -> Option<Owner> {
    #[derive(Deserialize)]
    struct Record {
        name: String,
        version: String,
        build: String,
        files: Vec<PathBuf>,
    }

    let prefix = file.ancestors().find(|folder| folder.join("conda-meta").is_dir())?;
    let entry = file.strip_prefix(prefix).ok()?;
    let Record { name, version, build, .. } = with_extension(&prefix.join("conda-meta"), "json")
        .filter_map(|record| std::fs::read_to_string(record).ok())
        // An environment has hundreds of large records, so parse only those that may be it.
        .filter(|json| json.contains(&*entry.to_string_lossy()))
        .filter_map(|json| serde_json::from_str::<Record>(&json).ok())
        .find(|record| record.files.iter().any(|it| it == entry))?;
    Some(Owner { name, version, manager: Manager::Conda { prefix: prefix.to_owned(), build } })
}

fn dpkg(file: &Path) -> Option<Owner> {
    // Where /lib is a link to /usr/lib, dpkg knows a file only by the name in its package.
    let unmerged = file.strip_prefix("/usr").ok().map(|rest| Path::new("/").join(rest));
    let owners = stdout_of(Command::new("dpkg-query").arg("--search").arg(file).args(unmerged));
    let mut packages = owners.lines().filter_map(|line| Some(line.split_once(": /")?.0));
    // Diversions are listed too, as phrases.
    let package = packages.find(|package| !package.contains(' '))?;
    let format = "--showformat=${Package} ${Version}\n";
    system_package(Command::new("dpkg-query").args(["--show", format, package]), Manager::Dpkg)
}

fn rpm(file: &Path) -> Option<Owner> {
    let query = ["--query", "--queryformat", "%{NAME} %{VERSION}-%{RELEASE}\n", "--file"];
    system_package(Command::new("rpm").args(query).arg(file), Manager::Rpm)
}

/// `query` prints a name and a version, or else a sentence.
fn system_package(query: &mut Command, manager: Manager) -> Option<Owner> {
    let output = stdout_of(query);
    let (name, version) = output.lines().next()?.split_once(' ')?;
    (!version.contains(' ')).then(|| Owner { name: name.into(), version: version.into(), manager })
}

fn with_extension(folder: &Path, extension: &str) -> impl Iterator<Item = PathBuf> {
    let children = files::children(folder, "").into_iter();
    children.filter(move |path| path.extension().is_some_and(|it| it == extension))
}
