//! The host C++ compiler, which nvcc needs even to make PTX.

use std::{
    fmt,
    path::{Path, PathBuf},
    process::Command,
};

use gpu_core::{Error, Result, vars};

use crate::{env, files, toolkit::Toolkit};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostCompiler {
    pub path: PathBuf,
    /// The first line of `--version`.
    pub banner: String,
    /// `None` for clang, whose limits nvcc checks by itself.
    pub gcc_major: Option<u32>,
}

impl HostCompiler {
    /// The one that the user names; else `g++`, or if that is too new an installed older one.
    /// The result may still be too new: see [`Self::check`].
    pub fn find(toolkit: &Toolkit, from_flags: Option<&str>) -> Result<Self> {
        let named = from_flags.map(|value| ("-ccbin", value.to_owned()));
        let in_variable = || vars::HOST_COMPILERS.iter().find_map(|it| Some((*it, env::text(it)?)));
        if let Some((origin, value)) = named.or_else(in_variable) {
            return Self::named(&value).ok_or_else(|| {
                Error::machine(format!("{origin} names `{value}`, which is not a working compiler"))
                    .hint("point it at g++, or unset it")
            });
        }
        let default = env::programs("g++").find_map(|path| Self::at(&path));
        if let Some(default) = default.clone().filter(|it| it.suits(toolkit)) {
            return Ok(default);
        }
        let others = env::paths("PATH").into_iter().flat_map(|it| files::children(&it, "g++-"));
        let others = others.filter_map(|path| Self::at(&path)).filter(|it| it.suits(toolkit));
        others.max_by_key(|it| it.gcc_major).or(default).ok_or_else(|| {
            Error::machine("nvcc needs g++, and there is none on PATH")
                .hint("install it (`apt-get install g++`), or name one in NVCC_CCBIN")
        })
    }

    fn named(value: &str) -> Option<Self> {
        match Path::new(value) {
            folder if folder.is_dir() => Self::at(&folder.join("g++")),
            path if value.contains('/') => Self::at(path),
            _ => Self::at(&env::programs(value).next()?),
        }
    }

    fn at(path: &Path) -> Option<Self> {
        let ask = |flag| {
            let output = Command::new(path).arg(flag).env("LC_ALL", "C").output().ok()?;
            let text = String::from_utf8_lossy(&output.stdout);
            Some(text.lines().next().filter(|_| output.status.success())?.to_owned())
        };
        let banner = ask("--version")?;
        let major = || ask("-dumpversion")?.split('.').next()?.parse().ok();
        let gcc_major = if banner.contains("clang") { None } else { major() };
        Some(Self { path: std::path::absolute(path).ok()?, banner, gcc_major })
    }

    fn suits(&self, toolkit: &Toolkit) -> bool {
        self.gcc_major.zip(toolkit.facts.newest_gcc).is_none_or(|(own, newest)| own <= newest)
    }

    pub fn check(&self, toolkit: &Toolkit) -> Result<()> {
        match toolkit.facts.newest_gcc {
            Some(newest) if !self.suits(toolkit) => Err(Error::machine(format!(
                "CUDA {} accepts gcc {newest} at most",
                toolkit.release()
            ))
            .note(format!("found: {self}"))
            .hint(format!("install g++-{newest}, or lock a newer toolkit"))),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for HostCompiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.banner, self.path.display())
    }
}
