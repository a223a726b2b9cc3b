//! Tells cargo what to link, and where the linker and the loader find the environment's libraries.

use std::path::{Path, PathBuf};

use gpu_core::{
    Error, Result,
    catalog::{Included, KnownLibrary},
    config::LinkedLibrary,
    did_you_mean, missing,
};
use gpu_host::{driver, env, files, setup::Setup};

use super::{
    archive::Archive,
    host_library::{self, HostLibrary},
};
use crate::cargo::{self, CargoPackage};

const LOADED_LIBSTDCXX: &str = "dylib:+verbatim=libstdc++.so.6";
const LOADED_DRIVER: &str = "dylib:+verbatim=libcuda.so.1";
/// Only the linker sees this name. A program asks for the driver by the name inside that file.
const DRIVER_ALIAS: &str = "cuda-installed";
const SYSTEM_LIBRARIES: [&str; 3] = ["dl", "rt", "pthread"];

/// An item of `link`, as the environment or this machine has it.
pub(crate) struct FoundLibrary {
    /// For `rustc-link-lib`.
    instruction: String,
    /// The files of the locked compiler that the linker and the loader have to be shown.
    files: Vec<PathBuf>,
    pub(crate) warning: Option<String>,
}

impl FoundLibrary {
    fn shared(name: &str) -> Self {
        Self { instruction: format!("dylib={name}"), files: Vec::new(), warning: None }
    }

    fn archive(name: &str) -> Self {
        Self { instruction: format!("static:-bundle={name}"), ..Self::shared(name) }
    }
}

/// Looks for each item of `link`, so that a missing one fails before anything is compiled.
pub(crate) fn find_libraries(wanted: &[LinkedLibrary], setup: &Setup) -> Result<Vec<FoundLibrary>> {
    wanted.iter().map(|LinkedLibrary(name)| find_library(name, setup)).collect()
}

fn find_library(name: &str, setup: &Setup) -> Result<FoundLibrary> {
    let environment = &setup.environment;
    let mut folders = environment.run_folders();
    folders.extend(setup.toolkit.is_among_system_files().then(|| setup.toolkit.lib.clone()));
    let is_in = |folder: &Path, ending| folder.join(format!("lib{name}.{ending}")).exists();
    let is_real = |ending| folders.iter().any(|folder| is_in(folder, ending));
    let file = format!("lib{name}.so");

    if is_real("so") {
        return Ok(FoundLibrary::shared(name));
    }
    if is_in(&environment.stubs(), "so") {
        // The driver's own libraries are never pinned.
        let owner =
            KnownLibrary::from_file(&file).filter(|owner| owner.included != Included::Whole);
        let has_runtime = !files::children(&environment.lib(), &format!("{file}.")).is_empty();
        let warning = owner.filter(|_| !has_runtime).map(|owner| {
            format!(
                "`{name}` is not pinned, so programs start only on a machine that has it; {}",
                owner.how_to_pin()
            )
        });
        return Ok(FoundLibrary { warning, ..FoundLibrary::shared(name) });
    }
    if is_real("a") {
        return Ok(FoundLibrary::archive(name));
    }
    if let Some(HostLibrary { is_shared, files }) = host_library::find(name, &setup.host_compiler) {
        let found =
            if is_shared { FoundLibrary::shared(name) } else { FoundLibrary::archive(name) };
        return Ok(FoundLibrary { files, ..found });
    }

    let all =
        environment.link_folders().into_iter().flat_map(|folder| files::children(&folder, "lib"));
    let stem =
        |file: PathBuf| Some(file.file_name()?.to_str()?[3..].strip_suffix(".so")?.to_owned());
    let known: Vec<_> = all.filter_map(stem).collect();
    let is_miscased = known.iter().any(|other| other.eq_ignore_ascii_case(name));
    let hint = missing::how_to_build_with(&file, setup.locked.as_ref())
        .filter(|_| !is_miscased)
        .unwrap_or_else(|| did_you_mean(name, known.iter().map(String::as_str)));
    let places = match host_library::is_cudas_own(name) {
        true => "neither the toolkit nor a pinned library",
        false => "neither the toolkit, a pinned library nor this machine",
    };
    Err(Error::input(format!("`link` names `{name}`, but {places} has {file}")).hint(hint))
}

fn search(folder: &Path) {
    cargo::tell("rustc-link-search", format!("native={}", folder.display()));
}

fn link(library: &str) {
    cargo::tell("rustc-link-lib", library);
}

/// The archives of CUDA's runtime that a static library needs.
pub(crate) fn runtime_libraries(has_rdc: bool) -> impl Iterator<Item = &'static str> {
    has_rdc.then_some("cudadevrt").into_iter().chain(["cudart_static"])
}

pub(crate) fn instruct_cargo(
    package: &CargoPackage,
    setup: &Setup,
    archive: Option<&Archive>,
    has_rdc: bool,
    libraries: &[FoundLibrary],
) -> Result<()> {
    // `cargo run` and `cargo test` give the loader only those search folders that are inside the
    // target folder, as cargo spells it. Dependencies such as cudarc link through these too.
    let for_loader = package.out_dir_as_given.join(gpu_core::built::LIBRARY_FOLDER);
    files::link(&for_loader, &setup.environment.lib())?;
    search(&for_loader);
    setup.environment.link_folders().iter().skip(1).for_each(|folder| search(folder));

    // The compiler's own folder also has a C++ library, which must not replace this machine's.
    let of_compiler = package.out_dir_as_given.join("compiler-libraries");
    files::remove(&of_compiler)?;
    for file in libraries.iter().flat_map(|library| &library.files) {
        fs_err::create_dir_all(&of_compiler)?;
        files::link(&of_compiler.join(file.file_name().unwrap_or_default()), file)?;
    }
    if of_compiler.exists() {
        search(&of_compiler);
    }

    link_in_order(package, archive, has_rdc, libraries);
    if archive.is_none() {
        return Ok(());
    }
    match setup.environment.locked_libstdcxx() {
        // A machine without g++ has no libstdc++.so, only the file that programs load. If that is
        // older than the locked gcc, the archive after it supplies what it lacks.
        Some(locked) => {
            search(locked.parent().unwrap_or(&locked));
            link(LOADED_LIBSTDCXX);
            link("static:-bundle=stdc++-locked");
        }
        None => link("stdc++"),
    }
    SYSTEM_LIBRARIES.into_iter().for_each(link);
    Ok(())
}

/// For prebuilt kernels on a machine with no toolkit, where the linker has to find each by itself.
pub(crate) fn without_toolkit(
    package: &CargoPackage,
    wanted: &[LinkedLibrary],
) -> Result<Vec<FoundLibrary>> {
    let find = |LinkedLibrary(name): &LinkedLibrary| match name.as_str() {
        "cuda" if cfg!(target_os = "linux") => installed_driver(package),
        _ if host_library::is_cudas_own(name) => {
            Err(Error::machine(format!("they link `{name}`, which comes with a toolkit")))
        }
        _ => Ok(FoundLibrary::shared(name)),
    };
    wanted.iter().map(find).collect()
}

/// A driver has only the file that programs load. Under WSL and in many containers, that is in a
/// folder that the loader knows and the linker does not.
fn installed_driver(package: &CargoPackage) -> Result<FoundLibrary> {
    let by_name =
        FoundLibrary { instruction: LOADED_DRIVER.to_owned(), files: Vec::new(), warning: None };
    if env::text("TARGET") != env::text("HOST") {
        return Ok(by_name);
    }
    let Some(file) = driver::locate() else {
        // A driver that comes later changes one of these.
        cargo::watch_variables(["LD_LIBRARY_PATH"]);
        package.watch("/etc/ld.so.cache");
        let warning = "`link` names `cuda`, and this machine has no libcuda.so.1 to link programs \
                       with; install a driver, or build with `cargo gpu build`";
        return Ok(FoundLibrary { warning: Some(warning.to_owned()), ..by_name });
    };
    package.watch(&file);
    // `cargo run` shows this folder to the loader too, which must go on finding the driver itself.
    files::link(&package.out_dir.join(format!("lib{DRIVER_ALIAS}.so")), &file)?;
    Ok(FoundLibrary::shared(DRIVER_ALIAS))
}

/// The runtime's archives are in `runtime_folder`.
pub(crate) fn instruct_cargo_without_toolkit(
    package: &CargoPackage,
    runtime_folder: &Path,
    archive: Option<&Archive>,
    has_rdc: bool,
    libraries: &[FoundLibrary],
) {
    // The driver's alias is there.
    search(&package.out_dir);
    link_in_order(package, archive, has_rdc, libraries);
    if archive.is_some() {
        search(runtime_folder);
        [LOADED_LIBSTDCXX].into_iter().chain(SYSTEM_LIBRARIES).for_each(link);
    }
}

fn link_in_order(
    package: &CargoPackage,
    archive: Option<&Archive>,
    has_rdc: bool,
    libraries: &[FoundLibrary],
) {
    if let Some(archive) = archive {
        search(&package.out_dir);
        link(&format!("static={}", archive.name));
        link(&format!("static:+whole-archive={}", archive.marks_name));
    }
    libraries.iter().for_each(|library| link(&library.instruction));
    // Unbundled, cudart is linked once however many kernel crates a program has.
    for name in runtime_libraries(has_rdc).filter(|_| archive.is_some()) {
        link(&format!("static:-bundle={name}"));
    }
}
