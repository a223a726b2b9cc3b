//! Finds the fault of a kernel that the program never waits for, or whose error it catches.

use std::{
    ffi::c_int,
    mem, process, ptr,
    sync::{
        Arc, Condvar, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::Duration,
};

use crate::{
    driver::{DriverCode, Handle, SUCCESS, call_driver, wrap},
    driver_error::DriverError,
    journal,
    record::Record,
};

/// Some kernels never end, so a context gets only this long to finish its work.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// The contexts that have launched since they were last asked for their error.
static UNASKED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
/// The contexts that a thread of the shim may still be waiting for.
static STILL_RUNNING: Mutex<Vec<usize>> = Mutex::new(Vec::new());
/// The process that those belong to. A forked child has copies of the handles, and cannot use them.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// Held while contexts are asked, so that another thread cannot destroy one meanwhile.
static ASKING: Mutex<()> = Mutex::new(());

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Notes the driver's answer to any call, and hands it on.
pub(crate) fn observe(code: DriverCode) -> DriverCode {
    if DriverError(code).is_sticky() {
        journal::write(&Record::Fault(DriverError(code)));
    }
    code
}

pub(crate) fn current_context() -> Option<Handle> {
    let mut context = ptr::null_mut();
    // SAFETY: the signature is that of cuda.h, and the call writes one pointer.
    unsafe { call_driver!(cuCtxGetCurrent(&mut context => *mut Handle)) };
    (!context.is_null()).then_some(context)
}

/// Has the stream's context asked for its error before it ends.
///
/// # Safety
///
/// `stream` must have just taken a launch, and not for a capture.
pub(crate) unsafe fn launched_on(stream: Handle) {
    /// Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD` are streams of the current context.
    const LAST_DEFAULT_STREAM: usize = 2;

    if !journal::may_ask_driver() {
        return;
    }
    let mut own = ptr::null_mut();
    if stream as usize > LAST_DEFAULT_STREAM {
        // SAFETY: the signature is that of cuda.h, the stream is live, and one pointer is written.
        unsafe { call_driver!(cuStreamGetCtx(stream => Handle, &mut own => *mut Handle)) };
    }
    let Some(context) = (!own.is_null()).then_some(own).or_else(current_context) else { return };
    let mut unasked = lock(&UNASKED);
    if unasked.contains(&(context as usize)) {
        return;
    }
    if OWNER.swap(process::id(), Ordering::Relaxed) != process::id() {
        unasked.clear();
    }
    unasked.push(context as usize);
    drop(unasked);
    journal::append(&Record::ContextInUse);
    // Handlers run in reverse order. The driver and cudart have registered theirs by the time of a
    // launch, so this one runs while the context is still there.
    atexit(ask_all);
}

pub(crate) extern "C" fn ask_all() {
    ask_where(|_| true);
}

/// Asks the chosen contexts that have launched, and then has `destroy` end them. The driver allows
/// no call on a context that is being destroyed, so one that is still being waited for is kept.
pub(crate) fn ask_and_destroy(
    is_chosen: impl Fn(usize) -> bool,
    destroy: impl FnOnce() -> DriverCode,
) -> DriverCode {
    ask_where(&is_chosen);
    let is_waited_for = lock(&STILL_RUNNING).iter().copied().any(is_chosen);
    if is_waited_for { SUCCESS } else { destroy() }
}

fn ask_where(is_chosen: impl Fn(usize) -> bool) {
    if OWNER.load(Ordering::Relaxed) != process::id() {
        return;
    }
    let _turn = lock(&ASKING);
    let mut unasked = lock(&UNASKED);
    let (chosen, others): (Vec<_>, _) =
        mem::take(&mut *unasked).into_iter().partition(|it| is_chosen(*it));
    *unasked = others;
    drop(unasked);
    for context in chosen {
        let is_endless = lock(&STILL_RUNNING).contains(&context);
        match if is_endless { None } else { wait_for(context) } {
            Some(SUCCESS) => {}
            Some(code) if DriverError(code).is_sticky() => _ = observe(code),
            // The driver would not say, so the context stays on record as not asked.
            Some(_) => continue,
            None => {
                lock(&STILL_RUNNING).push(context);
                journal::write(&Record::StillRunning);
            }
        }
        journal::append(&Record::ContextAsked);
    }
}

/// `None` if the context's work outlasts the wait.
///
/// The driver has no wait with a limit, and no query that covers every stream. So a thread waits,
/// which also leaves the caller's current context alone.
fn wait_for(context: usize) -> Option<DriverCode> {
    // A channel would need the thread-locals of this thread, which are gone in an exit handler.
    let shared = Arc::new((Mutex::new(None), Condvar::new()));
    let for_thread = Arc::clone(&shared);
    let synchronize = move || {
        // SAFETY: the signatures are those of cuda.h. Contexts end in `ask_and_destroy`, so this
        // one is live.
        let code = unsafe {
            match call_driver!(cuCtxSetCurrent(context as Handle => Handle)) {
                SUCCESS => call_driver!(cuCtxSynchronize()),
                code => code,
            }
        };
        *lock(&for_thread.0) = Some(code);
        for_thread.1.notify_one();
    };
    let Ok(thread) = thread::Builder::new().spawn(synchronize) else {
        return Some(DriverError::OUT_OF_MEMORY.0);
    };
    let waited = shared.1.wait_timeout_while(lock(&shared.0), LONGEST_WAIT, |code| code.is_none());
    let code = *waited.unwrap_or_else(PoisonError::into_inner).0;
    if code.is_some() {
        // The driver cleans up after a thread as it ends, which must not overlap its own shutdown.
        _ = thread.join();
    }
    code
}

// These calls wait for kernels. Wrapping them is enough to have their answers observed, which
// counts in a process that then ends with no exit handler.

wrap!(fn cuCtxSynchronize() |forward| { forward() });

wrap!(fn cuCtxSynchronize_v2(context: Handle) |forward| { forward() });

wrap!(fn cuEventSynchronize, cuEventQuery(event: Handle) |forward| { forward() });

wrap!(fn cuStreamSynchronize, cuStreamSynchronize_ptsz(stream: Handle) |forward| { forward() });

wrap!(fn cuStreamQuery, cuStreamQuery_ptsz(stream: Handle) |forward| { forward() });

wrap!(fn cuMemcpyDtoH_v2, cuMemcpyDtoH_v2_ptds(target: Handle, source: u64, bytes: usize) |forward| {
    forward()
});

wrap!(fn cuMemcpyDtoHAsync_v2, cuMemcpyDtoHAsync_v2_ptsz(
    target: Handle, source: u64, bytes: usize, stream: Handle,
) |forward| {
    forward()
});
