//! Gathers a build into a bundle.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use gpu_core::{Error, config::Platform, lock, lock::Lock, version::Version};
use gpu_host::{cmd, command::Cmd, files};
use gpu_process::Cancel;
use object::{Object, ObjectSection};

use crate::{
    TestBuild, libraries,
    manifest::{
        COMMAND, DATA, FORMAT, LIBRARIES, MANIFEST, MODULES, Manifest, SANITIZER, SEAL, TESTS,
        VERSION, file_digest, seal,
    },
    open::Bundle,
    relocate,
};

/// Makes the bundle in a temporary folder. `sanitizer` is the one to carry.
pub fn pack(
    mut build: TestBuild,
    lock: &Lock,
    sanitizer: Option<&Path>,
    cancel: &Cancel,
) -> Result<Bundle> {
    let folder = cancel.temporary_folder()?;
    let mut contents = BundleFolder { root: folder.path(), files: Vec::new() };
    carry_surroundings(&mut build, &mut contents)?;
    fs_err::write(contents.add(lock::FILE_NAME)?, lock.to_string())?;
    copy_this_program(&contents.add(COMMAND)?)?;
    // Two builds of one package can be in a program, so the index keeps the names apart.
    let numbered = |kind: &str, index: usize, file: &Path| {
        PathBuf::from(format!("{kind}/{index}-{}", file.file_name().unwrap_or_default().display()))
    };
    for (index, module) in build.modules.iter_mut().enumerate() {
        let file = numbered(MODULES, index, &module.file);
        fs_err::copy(&module.file, contents.add(&file)?)?;
        module.file = file;
    }
    for (index, program) in build.programs.iter_mut().enumerate() {
        let file = numbered(TESTS, index, &program.file);
        // Symbols stay, for the sanitizer's backtraces.
        strip("--strip-debug", &program.file, &contents.add(&file)?)?;
        program.file = file;
    }
    for part in sanitizer.map(sanitizer_parts).transpose()?.unwrap_or_default() {
        fs_err::copy(
            &part,
            contents.add(Path::new(SANITIZER).join(part.file_name().unwrap_or_default()))?,
        )?;
    }

    let (mut files, mut glibc) = (BTreeMap::new(), None);
    for file in contents.files {
        let path = folder.path().join(&file);
        if !file.starts_with(DATA) {
            glibc = glibc.max(newest_glibc(&fs_err::read(&path)?));
        }
        files.insert(file, file_digest(&path)?);
    }
    let (platform, min_driver) = (Platform::detect()?, build.min_driver());
    let manifest = Manifest {
        format: FORMAT,
        command_version: VERSION.to_owned(),
        platform,
        min_driver,
        glibc,
        files,
        build,
    };
    let json = serde_json::to_vec_pretty(&manifest)?;
    fs_err::write(folder.path().join(SEAL), seal(&json))?;
    fs_err::write(folder.path().join(MANIFEST), json)?;
    let mut bundle = Bundle::open(folder.path(), cancel)?;
    bundle._unpacked = Some(folder);
    Ok(bundle)
}

/// Adds the shared libraries and the data files, and points the programs at them.
fn carry_surroundings(build: &mut TestBuild, contents: &mut BundleFolder<'_>) -> Result<()> {
    let TestBuild { programs, origin, .. } = build;
    let mut data = origin.files_for_tests()?;
    if !data.is_empty() {
        // With its manifest, each package has a folder to run in.
        let folders = programs.iter().filter_map(|program| program.folder.as_ref());
        let inside = folders.filter_map(|folder| folder.strip_prefix(&origin.root).ok());
        data.extend(inside.map(|folder| folder.join("Cargo.toml")));
    }
    for file in &data {
        fs_err::copy(origin.root.join(file), contents.add(Path::new(DATA).join(file))?)?;
    }
    let libraries = libraries::find(programs, origin)?;
    for (name, file) in &libraries {
        fs_err::copy(file, contents.add(Path::new(LIBRARIES).join(name))?)?;
    }
    for program in programs {
        relocate::into_bundle(program, origin, &data)?;
        program.cargo.library_folders =
            if libraries.is_empty() { Vec::new() } else { vec![LIBRARIES.into()] };
    }
    Ok(())
}

struct BundleFolder<'a> {
    root: &'a Path,
    files: Vec<PathBuf>,
}

impl BundleFolder<'_> {
    /// Where to write a file of the bundle.
    fn add(&mut self, file: impl Into<PathBuf>) -> Result<PathBuf> {
        let file = file.into();
        let path = self.root.join(&file);
        fs_err::create_dir_all(path.parent().unwrap_or(self.root))?;
        self.files.push(file);
        Ok(path)
    }
}

pub(crate) fn copy_this_program(to: &Path) -> Result<()> {
    strip("--strip-all", &std::env::current_exe()?, to)
}

fn strip(how: &str, from: &Path, to: &Path) -> Result<()> {
    let hint = "check that binutils is installed, and that TMPDIR has room";
    cmd!("strip {how} -o {to} {from}")?.read().map_err(|error| error.hint(hint))?;
    Ok(())
}

/// A toolkit's `bin/compute-sanitizer` only starts the real one, which needs the files beside it.
fn sanitizer_parts(launcher: &Path) -> Result<Vec<PathBuf>, Error> {
    let folder = launcher.ancestors().nth(2).unwrap_or(launcher).join(SANITIZER);
    if !folder.join(SANITIZER).is_file() {
        return Err(Error::machine(format!(
            "{} has no sanitizer that can be carried",
            folder.display()
        ))
        .hint("leave out `--with-sanitizer`: the GPU machine then installs the locked one"));
    }
    Ok(files::children(&folder, "").into_iter().filter(|file| file.is_file()).collect())
}

/// The newest version of glibc's symbols that an ELF file names.
fn newest_glibc(file: &[u8]) -> Option<Version> {
    let names = object::File::parse(file).ok()?.section_by_name(".dynstr")?.data().ok()?;
    let version = |name| Version::leading(str::from_utf8(name).ok()?.strip_prefix("GLIBC_")?);
    names.split(|byte| *byte == 0).filter_map(version).max()
}
