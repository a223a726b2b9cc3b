//! Wraps the calls that make and destroy contexts.

use std::{
    collections::BTreeMap,
    ffi::{c_int, c_uint},
    ptr,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::{
    driver::{DriverCode, Handle, SUCCESS, call_driver, wrap},
    driver_error::DriverError,
    faults, journal,
    record::Denial,
};

struct Primary {
    context: usize,
    retains: usize,
}

/// By device.
fn primaries() -> MutexGuard<'static, BTreeMap<c_int, Primary>> {
    static PRIMARIES: Mutex<BTreeMap<c_int, Primary>> = Mutex::new(BTreeMap::new());
    PRIMARIES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn after_request(code: DriverCode) -> DriverCode {
    if code != SUCCESS {
        journal::denied(Denial::Context(DriverError(code)));
    }
    code
}

/// Only the last release destroys the context. Waiting at another could hold up the program, or
/// spoil a capture that one of its threads has begun.
fn release(device: c_int, forward: impl FnOnce() -> DriverCode) -> DriverCode {
    let primary = primaries().get_mut(&device).map(|primary| {
        primary.retains = primary.retains.saturating_sub(1);
        (primary.context, primary.retains)
    });
    match primary {
        Some((context, 0)) => faults::ask_and_destroy(|it| it == context, forward),
        Some(_) => forward(),
        // cudart can get a context through the driver's private functions.
        None => end_device(device, forward),
    }
}

/// The device's green contexts end too. Which those are is not known, so every context is asked
/// but the primary ones of other devices.
fn end_device(device: c_int, forward: impl FnOnce() -> DriverCode) -> DriverCode {
    let of_another = |(id, it): (&c_int, &Primary)| (*id != device).then_some(it.context);
    let others: Vec<usize> = primaries().iter().filter_map(of_another).collect();
    faults::ask_and_destroy(|it| !others.contains(&it), forward)
}

wrap!(fn cuInit(flags: c_uint) |forward| { after_request(forward()) });

wrap!(fn cuCtxCreate, cuCtxCreate_v2(context: Handle, flags: c_uint, device: c_int) |forward| {
    after_request(forward())
});

wrap!(fn cuCtxCreate_v3(
    context: Handle, affinities: Handle, count: c_int, flags: c_uint, device: c_int,
) |forward| {
    after_request(forward())
});

wrap!(fn cuCtxCreate_v4(context: Handle, options: Handle, flags: c_uint, device: c_int) |forward| {
    after_request(forward())
});

wrap!(fn cuGreenCtxCreate(green: Handle, resources: Handle, device: c_int, flags: c_uint) |forward| {
    after_request(forward())
});

wrap!(fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) |forward| {
    let code = after_request(forward());
    if code == SUCCESS {
        // SAFETY: the driver has written the handle.
        let context = unsafe { *context } as usize;
        let mut primaries = primaries();
        let retains = primaries.get(&device).map_or(0, |primary| primary.retains) + 1;
        primaries.insert(device, Primary { context, retains });
    }
    code
});

wrap!(fn cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2(device: c_int) |forward| {
    release(device, forward)
});

wrap!(fn cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2(device: c_int) |forward| {
    end_device(device, forward)
});

wrap!(fn cuCtxDestroy, cuCtxDestroy_v2, cuCtxDetach(context: Handle) |forward| {
    faults::ask_and_destroy(|it| it == context as usize, forward)
});

wrap!(fn cuGreenCtxDestroy(green: Handle) |forward| {
    let mut context = ptr::null_mut();
    if journal::may_ask_driver() {
        // SAFETY: the signature is that of cuda.h, and the call writes one pointer.
        unsafe { call_driver!(cuCtxFromGreenCtx(&mut context => *mut Handle, green => Handle)) };
    }
    faults::ask_and_destroy(|it| it == context as usize, forward)
});
