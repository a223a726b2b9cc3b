//! Reads the root certificates that conda's `ssl_verify` names.

use std::path::{Path, PathBuf};

use gpu_core::{Error, Result};
use gpu_host::files;
use reqwest::Certificate;

use crate::condarc::{self, Condarc};

/// The values of `ssl_verify` that name no file. None of them turns verification off here.
const SWITCHES: [&str; 12] =
    ["true", "yes", "on", "y", "1", "false", "no", "off", "n", "0", "truststore", "<system>"];

/// They count beside the system's. `files` has the strongest first.
pub(crate) fn read_roots(
    files: &[Condarc],
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Vec<Certificate>> {
    let Some((origin, place)) = named_place(files, variable) else { return Ok(Vec::new()) };
    let roots = if place.is_dir() {
        Ok(files::children(&place, "").iter().flat_map(|file| read(file)).flatten().collect())
    } else {
        read(&place)
    };
    let why = match roots {
        Ok(roots) if !roots.is_empty() => return Ok(roots),
        Ok(_) => format!("{} holds none", place.display()),
        Err(why) => why,
    };
    Err(Error::input(format!("cannot read the certificates that {origin} names"))
        .note(why)
        .hint("name a file of certificates in PEM format, or a folder of such files"))
}

fn read(file: &Path) -> Result<Vec<Certificate>, String> {
    let pem = fs_err::read(file).map_err(|error| error.to_string())?;
    Certificate::from_pem_bundle(&pem).map_err(|_| format!("{} is damaged", file.display()))
}

/// The setting that decides, and the file or folder that it names.
fn named_place(
    files: &[Condarc],
    variable: impl Fn(&str) -> Option<String>,
) -> Option<(String, PathBuf)> {
    let in_variable = |name: &str| Some((name.to_owned(), variable(name)?));
    let in_file = |file: &Condarc| {
        let value = condarc::expand(file.ssl_verify.as_ref()?.trim(), &variable);
        Some((format!("`ssl_verify` in {}", file.path.display()), value))
    };
    let (origin, value) = in_variable("CONDA_SSL_VERIFY")
        .or_else(|| in_variable("MAMBA_SSL_VERIFY"))
        .or_else(|| files.iter().find_map(in_file))?;
    if value.is_empty() || SWITCHES.contains(&&*value.to_lowercase()) {
        return None;
    }
    let in_home = value.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    Some((origin, in_home.unwrap_or_else(|| value.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_strongest_setting_decides_and_a_switch_names_no_file() {
        let place = |strong: &str, variable: Option<&str>| {
            let files = [strong, "ssl_verify: /weak.pem"]
                .map(|text| Condarc::parse("rc".as_ref(), text.as_bytes()).unwrap());
            Some(named_place(&files, |_| variable.map(str::to_owned))?.1)
        };
        assert_eq!(place("", None), Some("/weak.pem".into()));
        assert_eq!(place("verify_ssl: /a.pem", None), Some("/a.pem".into()));
        assert_eq!(place("ssl_verify: /a.pem", Some("/b.pem")), Some("/b.pem".into()));
        for switch in ["True", "false", "no", "truststore", "''"] {
            assert_eq!(place(&format!("ssl_verify: {switch}"), None), None, "{switch}");
        }
    }
}
