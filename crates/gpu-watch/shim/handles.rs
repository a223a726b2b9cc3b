//! Which kernel and which image each of the driver's handles stands for.

use std::{
    collections::HashMap,
    ffi::{CStr, c_char},
    ptr,
    sync::{
        Arc, LazyLock, PoisonError, RwLock, RwLockWriteGuard,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use crate::{
    binaries,
    driver::{Handle, SUCCESS, call_driver},
    journal,
    record::{ImageFingerprint, KernelLaunch, Record},
    test_keys,
};

/// A `CUfunction` or a `CUkernel`. A launch call takes either.
pub(crate) struct Function {
    pub(crate) kernel: KernelLaunch,
    /// Its module or library, or zero if that is not known.
    owner: usize,
    /// The number of the last test for which its launch is on record.
    recorded_in: AtomicU64,
}

#[derive(Default)]
struct Handles {
    /// By module or library.
    images: HashMap<usize, ImageFingerprint>,
    functions: HashMap<usize, Arc<Function>>,
}

static HANDLES: LazyLock<RwLock<Handles>> = LazyLock::new(RwLock::default);

fn handles() -> RwLockWriteGuard<'static, Handles> {
    HANDLES.write().unwrap_or_else(PoisonError::into_inner)
}

impl Function {
    pub(crate) fn is_named(&self) -> bool {
        self.kernel.symbol.is_some()
    }

    pub(crate) fn is_dropped(&self) -> bool {
        journal::is_dropped(self.kernel.symbol.as_deref())
    }

    pub(crate) fn record_launch(&self) {
        let test = test_keys::number();
        if self.recorded_in.load(Ordering::Relaxed) != test {
            journal::write(&Record::Launched(self.kernel.clone()));
            self.recorded_in.store(test, Ordering::Relaxed);
        }
        journal::end_denial();
    }
}

/// The driver gives the address of an unloaded module to the next one, so each load starts afresh.
pub(crate) fn loaded(owner: Handle, image: Option<ImageFingerprint>) {
    unloaded(owner);
    handles().images.extend(image.map(|image| (owner as usize, image)));
}

pub(crate) fn unloaded(owner: Handle) {
    let mut handles = handles();
    handles.images.remove(&(owner as usize));
    // A function whose owner is not known may have been this one's.
    handles.functions.retain(|_, function| function.owner != owner as usize && function.owner != 0);
}

/// `module` is what `library` becomes in the current context.
pub(crate) fn share_image(module: Handle, library: Handle) {
    let image = find_image(library);
    handles().images.extend(image.map(|image| (module as usize, image)));
}

pub(crate) fn find_image(owner: Handle) -> Option<ImageFingerprint> {
    handles().images.get(&(owner as usize)).copied()
}

pub(crate) fn named(function: Handle, owner: Handle, symbol: Option<String>) -> Arc<Function> {
    let kernel = KernelLaunch { symbol, image: find_image(owner), binaries: binaries::loaded() };
    let entry =
        Arc::new(Function { kernel, owner: owner as usize, recorded_in: AtomicU64::new(0) });
    handles().functions.insert(function as usize, Arc::clone(&entry));
    entry
}

/// `function` is what `kernel` becomes in the current context.
pub(crate) fn same_as(function: Handle, kernel: Handle) {
    if let Some(known) = known(kernel) {
        handles().functions.insert(function as usize, known);
    }
}

pub(crate) fn known(function: Handle) -> Option<Arc<Function>> {
    HANDLES
        .read()
        .unwrap_or_else(PoisonError::into_inner)
        .functions
        .get(&(function as usize))
        .cloned()
}

/// A program can get a handle without naming its kernel, and then only the driver knows it.
///
/// # Safety
///
/// `function` must be a handle that the program gives the driver as a kernel.
pub(crate) unsafe fn describe(function: Handle) -> Arc<Function> {
    if let Some(known) = known(function) {
        return known;
    }
    if function.is_null() || !journal::may_ask_driver() {
        return named(function, ptr::null_mut(), None);
    }
    // The sanitizer reports each question that is refused, so the kind that was last right goes first.
    static IS_KERNEL: AtomicBool = AtomicBool::new(false);
    let first = IS_KERNEL.load(Ordering::Relaxed);
    let answer = [first, !first].into_iter().find_map(|is_kernel| {
        // SAFETY: the caller's promise.
        unsafe { ask(function, is_kernel) }
            .inspect(|_| IS_KERNEL.store(is_kernel, Ordering::Relaxed))
    });
    let (symbol, owner) =
        answer.map_or((None, ptr::null_mut()), |(name, owner)| (Some(name), owner));
    // cudart 12 launches from a module that it never loaded by a call that is wrapped.
    let owner = if find_image(owner).is_some() { owner } else { ptr::null_mut() };
    named(function, owner, symbol)
}

/// The symbol and the owner of a `CUkernel`, or else of a `CUfunction`.
///
/// # Safety
///
/// As for [`describe`].
unsafe fn ask(function: Handle, is_kernel: bool) -> Option<(String, Handle)> {
    let (mut name, mut owner): (*const c_char, Handle) = (ptr::null(), ptr::null_mut());
    // SAFETY: the signatures are those of cuda.h, and each call writes one pointer. The driver
    // checks which kind of handle it is given. Before CUDA 12.3 it has none of these functions.
    unsafe {
        let code = if is_kernel {
            call_driver!(cuKernelGetName(&mut name => *mut *const c_char, function => Handle))
        } else {
            call_driver!(cuFuncGetName(&mut name => *mut *const c_char, function => Handle))
        };
        if code != SUCCESS || name.is_null() {
            return None;
        }
        if is_kernel {
            call_driver!(cuKernelGetLibrary(&mut owner => *mut Handle, function => Handle));
        } else {
            call_driver!(cuFuncGetModule(&mut owner => *mut Handle, function => Handle));
        }
        Some((CStr::from_ptr(name).to_string_lossy().into_owned(), owner))
    }
}
