//! Wraps the calls that load images and name their kernels.

use std::{
    ffi::{CStr, c_char, c_uint, c_void},
    slice,
};

use crate::{
    driver::{DriverCode, Handle, SUCCESS, wrap},
    handles,
    record::ImageFingerprint,
};

const FATBIN_MAGIC: u32 = 0xba55_ed50;
/// cudart loads a small record, whose second word points at the fatbin.
const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

/// # Safety
///
/// The driver must have accepted `image`, which is then whole and longer than its header.
unsafe fn fingerprint(image: *const c_void) -> ImageFingerprint {
    // SAFETY: each read is inside the header or the size that the image's own format gives.
    unsafe {
        match image.cast::<u32>().read_unaligned() {
            WRAPPER_MAGIC => {
                fingerprint(image.byte_add(8).cast::<*const c_void>().read_unaligned())
            }
            FATBIN_MAGIC => {
                let size = 16 + image.byte_add(8).cast::<usize>().read_unaligned();
                ImageFingerprint::of(slice::from_raw_parts(image.cast(), size))
            }
            // No build makes a bare cubin, so it only has to differ from all that one does make.
            ELF_MAGIC => ImageFingerprint::of(&ELF_MAGIC.to_le_bytes()),
            _ => ImageFingerprint::of(CStr::from_ptr(image.cast()).to_bytes()),
        }
    }
}

/// # Safety
///
/// `code` must be what the driver answered when it was asked to load `image` into `owner`.
unsafe fn after_load(code: DriverCode, owner: *mut Handle, image: *const c_void) -> DriverCode {
    if code == SUCCESS {
        // SAFETY: the driver has accepted the image, and has written the handle.
        unsafe { handles::loaded(*owner, Some(fingerprint(image))) };
    }
    code
}

/// # Safety
///
/// `code` must be what the driver answered when it was asked for the kernel `name` of `owner`.
unsafe fn after_naming(
    code: DriverCode,
    function: *mut Handle,
    owner: Handle,
    name: *const c_char,
) -> DriverCode {
    if code == SUCCESS {
        // SAFETY: the driver has read the name as a C string, and has written the handle.
        unsafe {
            handles::named(
                *function,
                owner,
                Some(CStr::from_ptr(name).to_string_lossy().into_owned()),
            )
        };
    }
    code
}

wrap!(fn cuModuleLoadData(module: *mut Handle, image: *const c_void) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_load(forward(), module, image) }
});

wrap!(fn cuModuleLoadFatBinary(module: *mut Handle, image: *const c_void) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_load(forward(), module, image) }
});

wrap!(fn cuModuleLoadDataEx(
    module: *mut Handle, image: *const c_void, count: c_uint, options: Handle, values: Handle,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_load(forward(), module, image) }
});

wrap!(fn cuLibraryLoadData(
    library: *mut Handle, image: *const c_void,
    jit_options: Handle, jit_values: Handle, jit_count: c_uint,
    options: Handle, values: Handle, count: c_uint,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_load(forward(), library, image) }
});

wrap!(fn cuModuleUnload(module: Handle) |forward| {
    handles::unloaded(module);
    forward()
});

wrap!(fn cuLibraryUnload(library: Handle) |forward| {
    handles::unloaded(library);
    forward()
});

wrap!(fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_naming(forward(), function, module, name) }
});

wrap!(fn cuLibraryGetKernel(kernel: *mut Handle, library: Handle, name: *const c_char) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_naming(forward(), kernel, library, name) }
});

wrap!(fn cuLibraryGetModule(module: *mut Handle, library: Handle) |forward| {
    let code = forward();
    if code == SUCCESS {
        // SAFETY: the driver has written the handle.
        handles::share_image(unsafe { *module }, library);
    }
    code
});

wrap!(fn cuKernelGetFunction(function: *mut Handle, kernel: Handle) |forward| {
    let code = forward();
    if code == SUCCESS {
        // SAFETY: the driver has written the handle.
        handles::same_as(unsafe { *function }, kernel);
    }
    code
});
