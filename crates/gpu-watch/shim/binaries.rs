//! Which of the project's libraries and programs this process has loaded.

use std::{
    collections::BTreeMap,
    ffi::{CStr, OsStr, c_char, c_int, c_void},
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use crate::{journal, record::BinaryFingerprint};

/// The start of a `dl_phdr_info`.
#[repr(C)]
struct LoadedFile {
    address: usize,
    path: *const c_char,
}

type Visitor = unsafe extern "C" fn(*const LoadedFile, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    fn dl_iterate_phdr(visit: Visitor, data: *mut c_void) -> c_int;
}

/// Each file is read once. It has a fingerprint here if it is one of those that are looked for.
static SEEN: Mutex<BTreeMap<PathBuf, Option<BinaryFingerprint>>> = Mutex::new(BTreeMap::new());

/// `None` if the command did not ask.
pub(crate) fn loaded() -> Option<Vec<BinaryFingerprint>> {
    let wanted = journal::wanted_binaries()?;
    let paths = if wanted.is_empty() { Vec::new() } else { loaded_files() };
    let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
    let find = |path| seen.entry(path).or_insert_with_key(|path| identify(path, wanted)).clone();
    Some(paths.into_iter().filter_map(find).collect())
}

fn identify(path: &Path, wanted: &[BinaryFingerprint]) -> Option<BinaryFingerprint> {
    let size = fs::metadata(path).ok()?.len();
    wanted.iter().find(|binary| binary.size() == Some(size))?;
    BinaryFingerprint::read(File::open(path).ok()?).ok().filter(|found| wanted.contains(found))
}

fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn add(file: *const LoadedFile, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader gives a record whose path is a C string, and `list` is the vector below.
        let (path, list) =
            unsafe { (CStr::from_ptr((*file).path), &mut *list.cast::<Vec<PathBuf>>()) };
        // The program itself has no name there.
        let path = if path.is_empty() { c"/proc/self/exe" } else { path };
        list.push(OsStr::from_bytes(path.to_bytes()).into());
        0
    }
    let mut list = Vec::<PathBuf>::new();
    // SAFETY: `add` is called only during this call, with this pointer.
    unsafe { dl_iterate_phdr(add, (&raw mut list).cast()) };
    // A library that was opened by a relative path may be out of reach after a change of folder.
    if list.iter().any(|path| path.is_relative() && path.components().count() > 1) {
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let code = maps.lines().filter(|line| line.contains(" r-xp "));
        list.extend(code.filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..]))));
    }
    list
}
