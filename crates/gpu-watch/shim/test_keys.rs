//! Tells the tests of one process apart.

use std::{
    env,
    ffi::{CStr, c_char},
    sync::{
        LazyLock, PoisonError, RwLock,
        atomic::{AtomicU64, Ordering},
    },
};

use crate::{faults, journal, record::TEST_VARIABLE};

static KEY: LazyLock<RwLock<String>> =
    LazyLock::new(|| RwLock::new(env::var(TEST_VARIABLE).unwrap_or_default()));
static CHANGES: AtomicU64 = AtomicU64::new(1);

/// Empty outside a test.
pub(crate) fn current() -> String {
    KEY.read().unwrap_or_else(PoisonError::into_inner).clone()
}

/// Differs for each test, and is never zero.
pub(crate) fn number() -> u64 {
    CHANGES.load(Ordering::Relaxed)
}

/// Waits for the kernels of the test that ends, so that a fault is put down to that one.
///
/// # Safety
///
/// `key` must be a C string.
#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cargoGpuEnterTest(key: *const c_char) {
    faults::ask_all();
    // SAFETY: the caller's promise.
    let key = unsafe { CStr::from_ptr(key) }.to_string_lossy().into_owned();
    *KEY.write().unwrap_or_else(PoisonError::into_inner) = key;
    journal::start_afresh();
    CHANGES.fetch_add(1, Ordering::Relaxed);
}
