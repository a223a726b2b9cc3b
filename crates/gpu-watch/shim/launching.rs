//! Wraps the calls that launch kernels, and those that can refuse a launch ahead of it.
//!
//! Most have a second form, whose name ends in `_ptsz`, for code that is compiled with a default
//! stream for each thread.

use std::{
    ffi::{c_int, c_uint},
    ptr, slice,
    sync::Arc,
};

use crate::{
    driver::{DriverCode, Handle, SUCCESS, call_driver, wrap},
    faults,
    handles::{self, Function},
    journal,
};

/// `CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES`. A launch that needs more than the default
/// asks for it first, and a program that is refused there does not go on to launch.
const DYNAMIC_SHARED_BYTES: c_int = 8;

/// A stream's handle, by what null means to the call that was given it.
#[derive(Clone, Copy)]
pub(crate) enum Stream {
    Legacy(Handle),
    PerThread(Handle),
}

impl Stream {
    /// # Safety
    ///
    /// It must be a stream that the program launches on.
    unsafe fn is_capturing(self) -> bool {
        let mut status: c_int = 0;
        // SAFETY: the signature is that of cuda.h, and the call writes one `int`. The driver has no
        // reason to refuse it for a stream that takes a launch.
        let code = unsafe {
            match self {
                Self::Legacy(stream) => {
                    call_driver!(cuStreamIsCapturing(stream => Handle, &mut status => *mut c_int))
                }
                Self::PerThread(stream) => call_driver!(
                    cuStreamIsCapturing_ptsz(stream => Handle, &mut status => *mut c_int)
                ),
            }
        };
        code == SUCCESS && status != 0
    }
}

/// The start of a `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    dimensions_and_shared_bytes: [c_uint; 7],
    stream: Handle,
}

/// A `CUDA_LAUNCH_PARAMS`.
#[repr(C)]
pub(crate) struct DeviceLaunch {
    function: Handle,
    config: LaunchConfig,
    parameters: Handle,
}

/// Gives whether the work went to the GPU. What a stream captures runs only when its graph does.
///
/// # Safety
///
/// `code` must be what the driver answered when it was asked to launch `functions` on `stream`.
pub(crate) unsafe fn after_launch(
    code: DriverCode,
    functions: &[Arc<Function>],
    stream: Stream,
) -> bool {
    if code != SUCCESS {
        functions.iter().for_each(|function| journal::refused(&function.kernel, code));
        return false;
    }
    // SAFETY: the driver has just accepted the stream.
    if unsafe { stream.is_capturing() } {
        return false;
    }
    functions.iter().for_each(|function| function.record_launch());
    let (Stream::Legacy(stream) | Stream::PerThread(stream)) = stream;
    // SAFETY: the stream has just taken the launch, and is not capturing.
    unsafe { faults::launched_on(stream) };
    true
}

/// # Safety
///
/// The handles must be those of the launch that `forward` makes.
unsafe fn launch(
    function: Handle,
    stream: Stream,
    forward: impl FnOnce() -> DriverCode,
) -> DriverCode {
    // SAFETY: the program is about to launch this function on this stream.
    unsafe {
        let function = handles::describe(function);
        // A captured launch is dropped from its executable graph, so that the graph keeps its shape.
        if function.is_dropped() && !stream.is_capturing() {
            journal::dropped();
            return SUCCESS;
        }
        let code = forward();
        after_launch(code, &[function], stream);
        code
    }
}

/// # Safety
///
/// `code` must be what the driver answered when it was asked to make `function` ready to launch.
pub(crate) unsafe fn after_preparing(code: DriverCode, function: Handle) -> DriverCode {
    if code != SUCCESS {
        // SAFETY: the driver has just been given the handle.
        journal::refused(&unsafe { handles::describe(function) }.kernel, code);
    }
    code
}

macro_rules! wrap_launches {
    ($stream:path, $plain:ident, $cooperative:ident, $extended:ident) => {
        wrap!(fn $plain(
            function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
            stream: Handle, parameters: Handle, extra: Handle,
        ) |forward| {
            // SAFETY: the handles are those of this launch.
            unsafe { launch(function, $stream(stream), forward) }
        });

        wrap!(fn $cooperative(
            function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
            stream: Handle, parameters: Handle,
        ) |forward| {
            // SAFETY: the handles are those of this launch.
            unsafe { launch(function, $stream(stream), forward) }
        });

        wrap!(fn $extended(
            config: *const LaunchConfig, function: Handle, parameters: Handle, extra: Handle,
        ) |forward| {
            // SAFETY: the config is null, which the driver refuses, or starts with these fields.
            match unsafe { config.as_ref() } {
                // SAFETY: the handles are those of this launch.
                Some(config) => unsafe { launch(function, $stream(config.stream), forward) },
                None => forward(),
            }
        });
    };
}

wrap_launches!(Stream::Legacy, cuLaunchKernel, cuLaunchCooperativeKernel, cuLaunchKernelEx);
wrap_launches!(
    Stream::PerThread,
    cuLaunchKernel_ptsz,
    cuLaunchCooperativeKernel_ptsz,
    cuLaunchKernelEx_ptsz
);

wrap!(fn cuLaunch(function: Handle) |forward| {
    // SAFETY: the handles are those of this launch.
    unsafe { launch(function, Stream::Legacy(ptr::null_mut()), forward) }
});

wrap!(fn cuLaunchGrid(function: Handle, width: c_int, height: c_int) |forward| {
    // SAFETY: the handles are those of this launch.
    unsafe { launch(function, Stream::Legacy(ptr::null_mut()), forward) }
});

wrap!(fn cuLaunchGridAsync(function: Handle, width: c_int, height: c_int, stream: Handle) |forward| {
    // SAFETY: the handles are those of this launch.
    unsafe { launch(function, Stream::Legacy(stream), forward) }
});

wrap!(fn cuLaunchCooperativeKernelMultiDevice(
    list: *const DeviceLaunch, count: c_uint, flags: c_uint,
) |forward| {
    if list.is_null() {
        return forward();
    }
    // SAFETY: the list has `count` entries, and the program is about to launch each.
    unsafe {
        let list = slice::from_raw_parts(list, count as usize);
        let functions = Vec::from_iter(list.iter().map(|each| handles::describe(each.function)));
        if functions.iter().any(|function| function.is_dropped()) {
            journal::dropped();
            return SUCCESS;
        }
        let code = forward();
        for (each, function) in list.iter().zip(functions) {
            after_launch(code, &[function], Stream::Legacy(each.config.stream));
        }
        code
    }
});

wrap!(fn cuFuncSetBlockShape(function: Handle, x: c_int, y: c_int, z: c_int) |forward| {
    // SAFETY: the code is the driver's answer for this function.
    unsafe { after_preparing(forward(), function) }
});

wrap!(fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int) |forward| {
    match attribute {
        // SAFETY: the code is the driver's answer for this function.
        DYNAMIC_SHARED_BYTES => unsafe { after_preparing(forward(), function) },
        _ => forward(),
    }
});

wrap!(fn cuKernelSetAttribute(
    attribute: c_int, value: c_int, kernel: Handle, device: c_int,
) |forward| {
    match attribute {
        // SAFETY: the code is the driver's answer for this kernel.
        DYNAMIC_SHARED_BYTES => unsafe { after_preparing(forward(), kernel) },
        _ => forward(),
    }
});

wrap!(fn cuFuncLoad(function: Handle) |forward| {
    // SAFETY: the code is the driver's answer for this function.
    unsafe { after_preparing(forward(), function) }
});
