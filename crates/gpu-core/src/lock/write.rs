//! Writes a lock as TOML.

use std::fmt;

use super::{contents::Lock, entry::PartVersions, package::Package};
use crate::join;

/// Written by hand to keep a package on one line, so that a moved pin is a one-line diff.
/// Every string in a lock is a plain name, which needs no escaping.
impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn quoted(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
            join(items.into_iter().map(|item| format!("\"{item}\"")), ", ")
        }

        writeln!(f, "# Written by `cargo gpu lock`. Commit it, and do not edit it.")?;
        writeln!(f, "version = {}", self.version)?;
        writeln!(f, "archs = [{}]", quoted(self.archs.iter().map(|target| target.bare())))?;
        writeln!(f, "\n[requirements]\ntoolkit = [{}]", quoted(&self.requirements.toolkit))?;
        if self.requirements.toolkit_from_machine {
            writeln!(f, "toolkit-from-machine = true")?;
        }
        if let Some(compiler) = &self.requirements.host_compiler {
            writeln!(f, "host-compiler = \"{compiler}\"")?;
        }
        for (library, requirement) in &self.requirements.libraries {
            let quote = if library.as_str().contains('.') { "\"" } else { "" };
            writeln!(f, "libraries.{quote}{library}{quote} = {requirement}")?;
        }
        for toolkit in &self.toolkits {
            writeln!(f, "\n[[toolkit]]\nrelease = \"{}\"", toolkit.release)?;
            writeln!(f, "platform = \"{}\"", toolkit.platform.name())?;
            writeln!(f, "nvcc = \"{}\"", toolkit.nvcc)?;
            writeln!(f, "ptx-isa = \"{}\"", toolkit.ptx_isa)?;
            writeln!(f, "min-driver = \"{}\"", toolkit.min_driver)?;
            if let Some(PartVersions { ptxas, nvvm, cudart }) = &toolkit.versions {
                writeln!(
                    f,
                    "versions = {{ ptxas = \"{ptxas}\", nvvm = \"{nvvm}\", cudart = \"{cudart}\" }}"
                )?;
            }
            write_packages(f, "packages", &toolkit.packages)?;
            write_packages(f, "host-compiler", &toolkit.host_compiler)?;
            write_packages(f, "libraries", &toolkit.libraries)?;
        }
        Ok(())
    }
}

fn write_packages(f: &mut fmt::Formatter<'_>, key: &str, packages: &[Package]) -> fmt::Result {
    if packages.is_empty() {
        return Ok(());
    }
    writeln!(f, "{key} = [")?;
    for Package { name, version, channel, subdir, file, size, sha256 } in packages {
        writeln!(
            f,
            "    {{ name = \"{name}\", version = \"{version}\", channel = \"{channel}\", \
             subdir = \"{subdir}\", file = \"{file}\", size = {size}, sha256 = \"{sha256}\" }},"
        )?;
    }
    writeln!(f, "]")
}
