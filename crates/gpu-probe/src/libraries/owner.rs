//! Which package a file belongs to, from the records that package managers keep.

use std::{
    fs,
    path::{Path, PathBuf},
};

use gpu_host::cmd;
use gpu_host::{env, files};
use serde::{Deserialize, Serialize};

use crate::foreign::read_stdout;

/// A package that installed a library.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{manager} {name} {version}")]
pub struct Owner {
    pub name: String,
    pub version: String,
    #[serde(flatten)]
    pub manager: PackageManager,
}

/// pip's `python` is `None` for a folder that belongs to no interpreter, as with `pip --target`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case", tag = "manager")]
#[display(rename_all = "lowercase")]
pub enum PackageManager {
    #[display("pip")]
    Pip {
        site: PathBuf,
        python: Option<PathBuf>,
    },
    #[display("conda")]
    Conda {
        prefix: PathBuf,
        build: String,
    },
    Dpkg,
    Rpm,
}

/// Runs in the child. It tries pip first, since pip also installs into the others' folders.
pub(crate) fn find(path: &Path) -> Option<Owner> {
    let file = path.canonicalize().ok()?;
    pip(path).or_else(|| [pip, conda, dpkg, rpm].into_iter().find_map(|ask| ask(&file)))
}

fn pip(path: &Path) -> Option<Owner> {
    path.ancestors().skip(1).find_map(|site| {
        let metadata = fs::read_to_string(dist_info(site, path)?.join("METADATA")).ok()?;
        let field = |key| metadata.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        Some(Owner {
            name: field("Name:")?.to_owned(),
            version: field("Version:")?.to_owned(),
            manager: PackageManager::Pip { site: site.to_owned(), python: interpreter(site) },
        })
    })
}

/// The `.dist-info` folder in `site` that lists `path`. The `-cu12` and `-cu13` wheels of a library
/// overwrite each other and both list it, so prefer the one with the right size, then the newer.
fn dist_info(site: &Path, path: &Path) -> Option<PathBuf> {
    let row_start = format!("{},", path.strip_prefix(site).ok()?.display());
    let row_end = format!(",{}", path.metadata().ok()?.len());
    let ranked = with_extension(site, "dist-info").filter_map(|folder| {
        let record = fs::read_to_string(folder.join("RECORD")).ok()?;
        let row = record.lines().find(|row| row.starts_with(&row_start))?;
        let written = folder.join("RECORD").metadata().ok()?.modified().ok();
        Some((row.ends_with(&row_end), written, folder))
    });
    ranked.max().map(|(.., folder)| folder)
}

/// `PREFIX/bin/python3.12` for `PREFIX/lib/python3.12/site-packages`. The system's interpreter also
/// installs under `/usr/local` and `~/.local`, so it is the next guess.
fn interpreter(site: &Path) -> Option<PathBuf> {
    let name = site.parent()?.file_name()?.to_str().filter(|name| name.starts_with("python"))?;
    let prefixes = [site.ancestors().nth(3)?, Path::new("/usr/local"), Path::new("/usr")];
    prefixes.iter().map(|prefix| prefix.join("bin").join(name)).find(|path| env::is_program(path))
}

fn conda(file: &Path) -> Option<Owner> {
    #[derive(Deserialize)]
    struct CondaRecord {
        name: String,
        version: String,
        build: String,
        files: Vec<PathBuf>,
    }

    let prefix = file.ancestors().find(|folder| folder.join("conda-meta").is_dir())?;
    let entry = file.strip_prefix(prefix).ok()?;
    let record = with_extension(&prefix.join("conda-meta"), "json")
        .filter_map(|record| fs::read_to_string(record).ok())
        // An environment has hundreds of large records, so parse only those that mention the file.
        .filter(|json| json.contains(&*entry.to_string_lossy()))
        .filter_map(|json| serde_json::from_str::<CondaRecord>(&json).ok())
        .find(|record| record.files.iter().any(|listed| listed == entry))?;
    let manager = PackageManager::Conda { prefix: prefix.to_owned(), build: record.build };
    Some(Owner { name: record.name, version: record.version, manager })
}

fn dpkg(file: &Path) -> Option<Owner> {
    // Where /lib is a link to /usr/lib, dpkg knows a file only by the name in its package.
    let unmerged = file.strip_prefix("/usr").ok().map(|rest| Path::new("/").join(rest));
    let owners = read_stdout(cmd!("dpkg-query --search {file} {unmerged...}"));
    let mut packages = owners.lines().filter_map(|line| Some(line.split_once(": /")?.0));
    // dpkg also prints lines such as "diversion by X from: FILE".
    let package = packages.find(|package| !package.contains(' '))?;
    let format = "--showformat=${Package} ${Version}\n";
    let output = read_stdout(cmd!("dpkg-query --show {format} {package}"));
    system_package(&output, PackageManager::Dpkg)
}

fn rpm(file: &Path) -> Option<Owner> {
    let query = ["--query", "--queryformat", "%{NAME} %{VERSION}-%{RELEASE}\n", "--file"];
    system_package(&read_stdout(cmd!("rpm {query...} {file}")), PackageManager::Rpm)
}

/// `output` is a name and a version, or a sentence if no package has the file.
fn system_package(output: &str, manager: PackageManager) -> Option<Owner> {
    let (name, version) = output.lines().next()?.split_once(' ')?;
    (!version.contains(' ')).then(|| Owner { name: name.into(), version: version.into(), manager })
}

fn with_extension(folder: &Path, extension: &str) -> impl Iterator<Item = PathBuf> {
    let children = files::children(folder, "").into_iter();
    children.filter(move |path| path.extension().is_some_and(|own| own == extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_from_a_package_manager_is_not_a_package() {
        let owner = |output| system_package(output, PackageManager::Rpm);
        assert_eq!(owner("libnccl 2.1.0-1\n").unwrap().to_string(), "rpm libnccl 2.1.0-1");
        assert_eq!(owner("file /lib/x is not owned by any package\n"), None);
        assert_eq!(owner(""), None);
    }
}
