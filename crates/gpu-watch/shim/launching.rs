//! Wraps the calls that launch kernels and graphs.
//!
//! Each has a second form, whose name ends in `_ptsz`, for code that is compiled with a default
//! stream for each thread.

use std::ffi::{c_int, c_uint};

use crate::{
    driver::{DriverCode, Handle, SUCCESS, call_driver, wrap},
    handles, journal,
    record::{GRAPHS, Record},
};

/// What a null stream means to the call that was made.
#[derive(Clone, Copy)]
enum DefaultStream {
    Legacy,
    PerThread,
}

/// The start of a `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    dimensions_and_shared_bytes: [c_uint; 7],
    stream: Handle,
}

/// # Safety
///
/// The handles must be those of the launch that `forward` makes.
unsafe fn launch(
    function: Handle,
    stream: Handle,
    default: DefaultStream,
    forward: impl FnOnce() -> DriverCode,
) -> DriverCode {
    // SAFETY: the program is about to launch it.
    let function = unsafe { handles::describe(function) };
    if journal::is_dropped(function.kernel.symbol.as_deref()) {
        journal::write(&Record::Dropped);
        return SUCCESS;
    }
    let code = forward();
    if code == SUCCESS && !function.is_on_record() {
        // SAFETY: the driver has just accepted the stream.
        if unsafe { is_capturing(stream, default) } {
            journal::write(&Record::Captured(function.kernel.clone()));
        } else {
            journal::write(&Record::Launched(function.kernel.clone()));
            function.mark_on_record();
        }
    }
    code
}

/// # Safety
///
/// `stream` must be a live stream, or null.
unsafe fn is_capturing(stream: Handle, default: DefaultStream) -> bool {
    let mut status: c_int = 0;
    // SAFETY: the signature is that of cuda.h, and the call writes one `int`. The driver has no
    // reason to refuse it for a stream that has just taken a launch.
    let code = unsafe {
        match default {
            DefaultStream::Legacy => {
                call_driver!(cuStreamIsCapturing(stream => Handle, &mut status => *mut c_int))
            }
            DefaultStream::PerThread => {
                call_driver!(cuStreamIsCapturing_ptsz(stream => Handle, &mut status => *mut c_int))
            }
        }
    };
    code == SUCCESS && status != 0
}

fn launch_graph(forward: impl FnOnce() -> DriverCode) -> DriverCode {
    if journal::is_dropped(Some(GRAPHS)) {
        journal::write(&Record::Dropped);
        return SUCCESS;
    }
    let code = forward();
    if code == SUCCESS {
        journal::write(&Record::Graph);
    }
    code
}

macro_rules! wrap_launches {
    ($default:expr, $plain:ident, $cooperative:ident, $extended:ident, $graph:ident) => {
        wrap!(fn $plain(
            function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
            stream: Handle, parameters: Handle, extra: Handle,
        ) |forward| {
            // SAFETY: the handles are those of this launch.
            unsafe { launch(function, stream, $default, forward) }
        });

        wrap!(fn $cooperative(
            function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
            stream: Handle, parameters: Handle,
        ) |forward| {
            // SAFETY: the handles are those of this launch.
            unsafe { launch(function, stream, $default, forward) }
        });

        wrap!(fn $extended(
            config: *const LaunchConfig, function: Handle, parameters: Handle, extra: Handle,
        ) |forward| {
            // SAFETY: the config is null, which the driver refuses, or starts with these fields.
            match unsafe { config.as_ref() } {
                // SAFETY: the handles are those of this launch.
                Some(config) => unsafe { launch(function, config.stream, $default, forward) },
                None => forward(),
            }
        });

        wrap!(fn $graph(graph: Handle, stream: Handle) |forward| { launch_graph(forward) });
    };
}

wrap_launches!(
    DefaultStream::Legacy,
    cuLaunchKernel,
    cuLaunchCooperativeKernel,
    cuLaunchKernelEx,
    cuGraphLaunch
);
wrap_launches!(
    DefaultStream::PerThread,
    cuLaunchKernel_ptsz,
    cuLaunchCooperativeKernel_ptsz,
    cuLaunchKernelEx_ptsz,
    cuGraphLaunch_ptsz
);
