//! Puts the shim in front of one driver, and sets up the programs that it watches.

use std::{
    collections::HashSet,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use gpu_core::{Error, Result, join};
use gpu_host::search_path::{LIBRARY_PATH, SearchPath};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::{
    launches::Launches,
    record::{
        BINARIES_EXTENSION, BinaryFingerprint, DENIED_EXTENSION, DROP_VARIABLE, ENTER_TEST,
        EVERY_LAUNCH, LOG_VARIABLE, REAL_DRIVER, SILENT_VARIABLE, TEST_VARIABLE,
    },
};

const SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcuda.so.1"));
/// The name of the library that the shim depends on. It is as long as a path can be.
const DRIVER_PLACEHOLDER: &str = env!("DRIVER_PLACEHOLDER");

/// Which launches are kept from the driver. The program is told that each succeeded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dropping<'a> {
    Nothing,
    Everything,
    /// These, from [`Launches::symbols`].
    Kernels(&'a [&'a str]),
}

/// Whether the shim may ask the driver for a kernel's name, and a context for its error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    AskTheDriver,
    /// For a run under compute-sanitizer, which would report a question that the driver refuses.
    NeverAsk,
}

#[derive(Debug)]
pub struct Watcher {
    folder: PathBuf,
    runs: AtomicUsize,
}

/// The log of one watched program.
#[derive(Debug)]
#[must_use]
pub struct WatchLog(PathBuf);

impl Watcher {
    /// Fills `folder`, which must be absolute and has to outlast the watched programs.
    pub fn new(folder: &Path, driver: &Path) -> Result<Self> {
        let unreadable = |error: object::Error| {
            Error::machine(format!("{} cannot be read: {error}", driver.display()))
        };
        let link = OsStr::from_bytes(REAL_DRIVER.to_bytes());
        // A command that is itself watched finds that watcher's shim in the driver's place.
        let behind = fs_err::read_link(driver.with_file_name(link));
        let driver = &std::path::absolute(behind.as_deref().unwrap_or(driver))?;
        let mut shim = only_wrapping(&fs_err::read(driver)?).map_err(unreadable)?;
        depend_on(&mut shim, driver);
        fs_err::write(folder.join("libcuda.so.1"), shim)?;
        // cudarc asks for this name first.
        fs_err::os::unix::fs::symlink("libcuda.so.1", folder.join("libcuda.so"))?;
        fs_err::os::unix::fs::symlink(driver, folder.join(link))?;
        Ok(Self { folder: folder.to_owned(), runs: AtomicUsize::new(0) })
    }

    /// Has `command` and its children watched. Call it after all else that sets the loader's path.
    pub fn watch(
        &self,
        command: &mut Command,
        dropping: Dropping<'_>,
        naming: Naming,
    ) -> Result<WatchLog> {
        let run = self.runs.fetch_add(1, Ordering::Relaxed);
        let (log, drop_list) =
            (self.folder.join(format!("{run}.log")), self.folder.join(format!("{run}.drop")));
        let dropped = match dropping {
            Dropping::Nothing => String::new(),
            Dropping::Everything => EVERY_LAUNCH.to_owned(),
            Dropping::Kernels(symbols) => join(symbols, "\n"),
        };
        fs_err::write(&drop_list, dropped)?;
        fs_err::write(&log, "")?;
        fs_err::write(log.with_extension(DENIED_EXTENSION), [0])?;

        let path = SearchPath::from_command(command, LIBRARY_PATH);
        let path = path.prepend([self.folder.clone()]).join()?;
        command.env(LIBRARY_PATH, path).env(LOG_VARIABLE, &log).env(DROP_VARIABLE, drop_list);
        command.env_remove(TEST_VARIABLE);
        match naming {
            Naming::AskTheDriver => command.env_remove(SILENT_VARIABLE),
            Naming::NeverAsk => command.env(SILENT_VARIABLE, "1"),
        };
        Ok(WatchLog(log))
    }
}

impl WatchLog {
    /// Has each kernel say which of these its process had loaded. Call it before the program starts.
    pub fn look_for(&self, binaries: &[BinaryFingerprint]) -> Result<()> {
        let lines = join(binaries.iter().map(|binary| &binary.0), "\n");
        Ok(fs_err::write(self.0.with_extension(BINARIES_EXTENSION), lines)?)
    }

    /// The library that has [`ENTER_TEST`].
    pub fn shim(&self) -> PathBuf {
        self.0.with_file_name("libcuda.so.1")
    }

    /// Call it once the program has ended.
    pub fn read(self) -> Result<Launches> {
        Ok(Launches::from_log(&String::from_utf8_lossy(&fs_err::read(self.0)?)))
    }
}

/// Has the loader open the driver by its own path, which must be one that can be opened. Through a
/// link, `$ORIGIN` in the driver's run path would be the link's folder.
fn depend_on(shim: &mut [u8], driver: &Path) {
    let placeholder = DRIVER_PLACEHOLDER.as_bytes();
    let start = shim.windows(placeholder.len()).position(|bytes| bytes == placeholder);
    let name = &mut shim[start.expect("build.rs links the shim with it")..][..placeholder.len()];
    let path = driver.as_os_str().as_bytes();
    name.fill(0);
    name[..path.len()].copy_from_slice(path);
}

/// The shim, less the functions that this driver lacks. A program that looks one up has to find
/// nothing, as it would without the shim.
fn only_wrapping(driver: &[u8]) -> object::Result<Vec<u8>> {
    /// An `Elf64_Sym`: name, binding and type, visibility, section, value, size.
    const SYMBOL_SIZE: usize = 24;
    const SECTION_AND_VALUE: std::ops::Range<usize> = 6..16;

    let driver = object::File::parse(driver)?;
    let defined = driver.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
    let drivers: HashSet<_> = defined.filter_map(|symbol| symbol.name().ok()).collect();

    let (shim, mut bytes) = (object::File::parse(SHIM)?, SHIM.to_vec());
    let table = shim.section_by_name(".dynsym").and_then(|section| section.file_range());
    let (table, _) = table.expect("a shared library has dynamic symbols");
    for symbol in shim.dynamic_symbols().filter(|symbol| !symbol.is_undefined()) {
        if !drivers.contains(symbol.name()?) && symbol.name()? != ENTER_TEST {
            // The loader passes over a symbol that has no section and no value.
            bytes[table as usize + symbol.index().0 * SYMBOL_SIZE..][SECTION_AND_VALUE].fill(0);
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exports(library: &[u8]) -> Vec<String> {
        let file = object::File::parse(library).unwrap();
        let defined = file.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        defined.map(|symbol| symbol.name().unwrap().to_owned()).collect()
    }

    #[test]
    fn the_shim_wraps_only_what_the_driver_has() {
        assert!(exports(&only_wrapping(SHIM).unwrap()).contains(&"cuLaunchKernel".to_owned()));
        let not_a_driver = std::fs::read("/proc/self/exe").unwrap();
        assert_eq!(exports(&only_wrapping(&not_a_driver).unwrap()), [ENTER_TEST]);
    }

    #[test]
    fn the_shims_folder_comes_before_the_commands_own_path() {
        let folder = tempfile::tempdir().unwrap();
        let watcher = Watcher::new(folder.path(), "/proc/self/exe".as_ref()).unwrap();
        let mut command = Command::new("true");
        command.env(LIBRARY_PATH, "/pinned");
        let log = watcher.watch(&mut command, Dropping::Nothing, Naming::AskTheDriver).unwrap();
        let (_, path) = command.get_envs().find(|(name, _)| *name == LIBRARY_PATH).unwrap();
        assert_eq!(path.unwrap().to_str().unwrap(), format!("{}:/pinned", folder.path().display()));
        assert!(!log.read().unwrap().any());
    }
}
