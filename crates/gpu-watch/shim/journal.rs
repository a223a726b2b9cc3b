//! What the command asked of this process, and the records that it writes back.

use std::{
    collections::HashSet,
    env,
    ffi::{c_int, c_void},
    fs::{self, File},
    io::Write,
    os::fd::AsRawFd,
    path::PathBuf,
    process, ptr,
    sync::{
        LazyLock, PoisonError, RwLock,
        atomic::{AtomicBool, AtomicU8, Ordering},
    },
};

use crate::{
    driver::DriverCode,
    driver_error::DriverError,
    record::{
        BINARIES_EXTENSION, BinaryFingerprint, DENIED_EXTENSION, DROP_VARIABLE, Denial,
        EVERY_LAUNCH, KernelLaunch, LOG_VARIABLE, Record, SILENT_VARIABLE, Writer,
    },
    test_keys,
};

unsafe extern "C" {
    fn mmap(
        at: *mut c_void,
        size: usize,
        access: c_int,
        flags: c_int,
        file: c_int,
        offset: i64,
    ) -> *mut c_void;
}

struct Orders {
    log: Option<PathBuf>,
    dropped: HashSet<String>,
    may_ask_driver: bool,
    binaries: Option<Vec<BinaryFingerprint>>,
}

static ORDERS: LazyLock<Orders> = LazyLock::new(|| {
    let dropped = env::var_os(DROP_VARIABLE).and_then(|file| fs::read_to_string(file).ok());
    let log = env::var_os(LOG_VARIABLE).map(PathBuf::from);
    let binaries = log
        .iter()
        .flat_map(|log| fs::read_to_string(log.with_extension(BINARIES_EXTENSION)))
        .next();
    Orders {
        log,
        binaries: binaries
            .map(|text| text.lines().map(|line| BinaryFingerprint(line.to_owned())).collect()),
        dropped: dropped.unwrap_or_default().lines().map(str::to_owned).collect(),
        may_ask_driver: env::var_os(SILENT_VARIABLE).is_none(),
    }
});

static WRITTEN: LazyLock<RwLock<HashSet<Record>>> = LazyLock::new(RwLock::default);

pub(crate) fn may_ask_driver() -> bool {
    ORDERS.may_ask_driver
}

pub(crate) fn wanted_binaries() -> Option<&'static [BinaryFingerprint]> {
    ORDERS.binaries.as_deref()
}

/// Forgets what has been written, since the next test needs records of its own.
pub(crate) fn start_afresh() {
    WRITTEN.write().unwrap_or_else(PoisonError::into_inner).clear();
    IS_DENIED_HERE.store(false, Ordering::SeqCst);
}

/// `None` is a kernel whose symbol is not known.
pub(crate) fn is_dropped(symbol: Option<&str>) -> bool {
    let dropped = &ORDERS.dropped;
    !dropped.is_empty()
        && (dropped.contains(EVERY_LAUNCH) || symbol.is_some_and(|symbol| dropped.contains(symbol)))
}

/// Writes a record unless this process already has.
pub(crate) fn write(record: &Record) {
    let is_written = WRITTEN.read().unwrap_or_else(PoisonError::into_inner).contains(record);
    if !is_written && append(record) {
        WRITTEN.write().unwrap_or_else(PoisonError::into_inner).insert(record.clone());
    }
}

/// Writes at once, since the process may crash or be killed at any time. False if that failed.
pub(crate) fn append(record: &Record) -> bool {
    // The program may close descriptors that it does not know, so none is kept. One write in
    // append mode keeps the lines of threads and processes apart.
    let log = ORDERS.log.as_ref().and_then(|log| File::options().append(true).open(log).ok());
    let writer = Writer { process: process::id(), test: test_keys::current() };
    log.is_none_or(|mut log| log.write_all(record.to_line(&writer).as_bytes()).is_ok())
}

pub(crate) fn dropped() {
    write(&Record::Dropped);
    end_denial();
}

/// A sticky error is an earlier kernel's fault, and says nothing about this one.
pub(crate) fn refused(kernel: &KernelLaunch, code: DriverCode) {
    if !DriverError(code).is_sticky() {
        write(&Record::Refused(kernel.clone(), DriverError(code)));
    }
}

pub(crate) fn denied(denial: Denial) {
    if !IS_DENIED_HERE.swap(true, Ordering::SeqCst) || IS_DENIED.load(Ordering::SeqCst) == 0 {
        append(&Record::Denied(denial));
        IS_DENIED.store(1, Ordering::SeqCst);
    }
}

/// Call it at each launch.
pub(crate) fn end_denial() {
    if IS_DENIED.load(Ordering::SeqCst) != 0 || IS_DENIED_HERE.load(Ordering::SeqCst) {
        IS_DENIED.store(0, Ordering::SeqCst);
        IS_DENIED_HERE.store(false, Ordering::SeqCst);
        append(&Record::DenialEnded);
    }
}

/// True from this process's denial until its own next launch.
static IS_DENIED_HERE: AtomicBool = AtomicBool::new(false);

/// Not zero from a denial until the next launch. Every process of the run shares this byte, since
/// one may launch after another was denied, and a kernel's later launches write no record.
static IS_DENIED: LazyLock<&AtomicU8> = LazyLock::new(|| {
    static UNSHARED: AtomicU8 = AtomicU8::new(0);
    map_shared_byte().unwrap_or(&UNSHARED)
});

fn map_shared_byte() -> Option<&'static AtomicU8> {
    const READ_AND_WRITE: c_int = 3;
    const SHARED: c_int = 1;

    let path = ORDERS.log.as_ref()?.with_extension(DENIED_EXTENSION);
    let file = File::options().read(true).write(true).open(path).ok()?;
    // SAFETY: the command gave the file its one byte. The mapping is never undone, and every
    // process uses it only as an atomic.
    unsafe {
        let byte = mmap(ptr::null_mut(), 1, READ_AND_WRITE, SHARED, file.as_raw_fd(), 0);
        (byte as isize != -1).then(|| AtomicU8::from_ptr(byte.cast()))
    }
}
