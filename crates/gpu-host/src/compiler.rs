//! The host C++ compiler, which nvcc needs even to make PTX.

use std::path::{Path, PathBuf};

use gpu_core::{Error, Result, config::CompilerRequirement, vars};
use serde::{Deserialize, Serialize};

use crate::{cmd, command::Cmd, env, files, store::Prefix, toolkit::Toolkit};

#[derive(Debug, Clone, PartialEq, Eq, derive_more::Display, Serialize, Deserialize)]
#[display("{banner} at {}", path.display())]
pub struct HostCompiler {
    pub path: PathBuf,
    /// The first line of `--version`.
    pub banner: String,
    /// `None` for clang, whose limits nvcc checks by itself.
    pub gcc_major: Option<u32>,
    /// Its folder in the store, if it is the one that `host-compiler` locks.
    pub locked: Option<Prefix>,
}

impl HostCompiler {
    /// The one that the user names; else the locked one; else `g++`, or if that is too new an
    /// installed older one. The result may still be too new: see [`Self::check`].
    pub fn find(
        toolkit: &Toolkit,
        from_flags: Option<&str>,
        locked: Option<&Prefix>,
    ) -> Result<Self> {
        let named = from_flags.map(|value| ("-ccbin", value.to_owned()));
        let is_locked = |value: &str| {
            locked.is_some_and(|prefix| prefix.compiler_program("g++") == Path::new(value))
        };
        if let Some((origin, value)) = named.or_else(|| env::first_set(&vars::HOST_COMPILERS))
            && !is_locked(&value)
        {
            return Self::named(&value).ok_or_else(|| {
                Error::machine(format!("{origin} names `{value}`, which is not a working compiler"))
                    .hint("point it at g++, or unset it")
            });
        }
        if let Some(prefix) = locked {
            let found =
                Self::detect(&prefix.compiler_program("g++")).filter(|_| prefix.is_complete());
            let found = found.ok_or_else(|| {
                Error::machine("the locked host compiler is not on this machine")
                    .hint("run `cargo gpu sync` to install it")
            })?;
            return Ok(Self { locked: Some(prefix.clone()), ..found });
        }
        let default = env::programs("g++").find_map(|path| Self::detect(&path));
        if let Some(default) = default.clone().filter(|compiler| compiler.suits(toolkit)) {
            return Ok(default);
        }
        let others =
            env::paths("PATH").into_iter().flat_map(|folder| files::children(&folder, "g++-"));
        let others = others
            .filter_map(|path| Self::detect(&path))
            .filter(|compiler| compiler.suits(toolkit));
        others.max_by_key(|compiler| compiler.gcc_major).or(default).ok_or_else(|| {
            Error::machine("nvcc needs g++, and there is none on PATH")
                .hint(format!("{}; or install g++, or name one in NVCC_CCBIN", how_to_lock()))
        })
    }

    /// The one that `-ccbin` would mean by this value.
    pub fn named(value: &str) -> Option<Self> {
        match Path::new(value) {
            folder if folder.is_dir() => Self::detect(&folder.join("g++")),
            program => Self::detect(&env::find_program(program)?),
        }
    }

    fn detect(path: &Path) -> Option<Self> {
        let ask =
            |flag: &str| Some(cmd!("{path} {flag}").ok()?.read().ok()?.lines().next()?.to_owned());
        let banner = ask("--version")?;
        let major = || ask("-dumpversion")?.split('.').next()?.parse().ok();
        let gcc_major = if banner.contains("clang") { None } else { major() };
        Some(Self { path: std::path::absolute(path).ok()?, banner, gcc_major, locked: None })
    }

    /// Whether it is a gcc that compiles for this machine, and so can stand in for any other such.
    pub fn is_native_gcc(&self) -> bool {
        let path = &self.path;
        let machine = cmd!("{path} -dumpmachine").ok().and_then(|mut ask| ask.read().ok());
        self.gcc_major.is_some() && machine.is_some_and(|it| it.starts_with(std::env::consts::ARCH))
    }

    fn suits(&self, toolkit: &Toolkit) -> bool {
        self.gcc_major.zip(toolkit.facts.newest_gcc).is_none_or(|(own, newest)| own <= newest)
    }

    /// Fails if it is a newer gcc than the toolkit accepts.
    pub fn check(&self, toolkit: &Toolkit) -> Result<()> {
        let Some(newest) = toolkit.facts.newest_gcc.filter(|_| !self.suits(toolkit)) else {
            return Ok(());
        };
        let hint = if self.locked.is_some() {
            format!("set `host-compiler = \"gcc {newest}\"`, or lock a newer toolkit")
        } else {
            format!("{}; or install g++-{newest}, or lock a newer toolkit", how_to_lock())
        };
        Err(Error::machine(format!("CUDA {} accepts gcc {newest} at most", toolkit.release()))
            .note(format!("found: {self}"))
            .hint(hint))
    }

    /// The version of the C library whose headers it reads, such as `2.41`.
    pub fn glibc(&self) -> Option<String> {
        let path = &self.path;
        let macros = cmd!("{path} -E -dM -xc++ -include features.h -").ok()?.read().ok()?;
        let value = |start| macros.lines().find_map(|line| line.strip_prefix(start));
        Some(format!("{}.{}", value("#define __GLIBC__ ")?, value("#define __GLIBC_MINOR__ ")?))
    }
}

/// The first way out of any trouble with this machine's compiler.
pub(crate) fn how_to_lock() -> String {
    format!("add `host-compiler = \"{}\"` to [workspace.metadata.gpu]", CompilerRequirement::USUAL)
}
