//! Wraps the calls that load images and name their kernels.

use std::{
    ffi::{CStr, OsStr, c_char, c_uint, c_void},
    fs,
    os::unix::ffi::OsStrExt,
    slice,
};

use crate::{
    binaries,
    driver::{DriverCode, Handle, NOT_FOUND, SUCCESS, wrap},
    driver_error::DriverError,
    handles, journal, launching,
    record::{ImageFingerprint, KernelLaunch, Record},
};

const FATBIN_MAGIC: u32 = 0xba55_ed50;
/// cudart loads a small record, whose second word points at the fatbin.
const WRAPPER_MAGIC: u32 = 0x4662_43b1;
const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

/// # Safety
///
/// The driver must have found `image` well formed. It is then whole, and longer than its header.
unsafe fn fingerprint(image: *const c_void) -> ImageFingerprint {
    // SAFETY: each read is inside the header or the size that the image's own format gives.
    unsafe {
        match image.cast::<u32>().read_unaligned() {
            WRAPPER_MAGIC => {
                fingerprint(image.byte_add(8).cast::<*const c_void>().read_unaligned())
            }
            FATBIN_MAGIC => {
                let size = 16 + image.byte_add(8).cast::<usize>().read_unaligned();
                ImageFingerprint::new(slice::from_raw_parts(image.cast(), size))
            }
            // A bare cubin does not give its size, so it only differs from every other kind.
            ELF_MAGIC => ImageFingerprint::new(&ELF_MAGIC.to_le_bytes()),
            _ => ImageFingerprint::new(CStr::from_ptr(image.cast()).to_bytes()),
        }
    }
}

/// Whether the driver read an image, and has no way to run it: it holds no code for the GPU, its
/// PTX is too new, or the JIT compiler is missing or disabled.
fn is_unusable(code: DriverCode) -> bool {
    matches!(code, 209 | 221..=223)
}

/// `image` is called only if the driver has found the image well formed.
///
/// # Safety
///
/// `code` must be what the driver answered when it was asked to load an image into `owner`.
unsafe fn after_any_load(
    code: DriverCode,
    owner: *mut Handle,
    image: impl FnOnce() -> Option<ImageFingerprint>,
) -> DriverCode {
    if code == SUCCESS {
        // SAFETY: the driver has written the handle.
        handles::loaded(unsafe { *owner }, image());
    } else if let Some(image) = is_unusable(code).then(image).flatten() {
        journal::write(&Record::RefusedImage(image, DriverError(code)));
    }
    code
}

/// # Safety
///
/// `code` must be what the driver answered when it was asked to load `image` into `owner`.
unsafe fn after_load(code: DriverCode, owner: *mut Handle, image: *const c_void) -> DriverCode {
    // SAFETY: the caller's promise, and the image is read only if it is well formed.
    unsafe { after_any_load(code, owner, || Some(fingerprint(image))) }
}

/// # Safety
///
/// `code` must be what the driver answered when it was asked to load `path` into `owner`.
unsafe fn after_file_load(code: DriverCode, owner: *mut Handle, path: *const c_char) -> DriverCode {
    // SAFETY: the caller's promise, and the driver has read the path as a C string.
    unsafe {
        after_any_load(code, owner, || {
            let image = fs::read(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()));
            image.ok().map(|image| ImageFingerprint::new(&image))
        })
    }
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
    // A program may well look for a kernel that the image does not have.
    if name.is_null() || code == NOT_FOUND {
        return code;
    }
    // SAFETY: the driver takes the name as a C string.
    let symbol = Some(unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned());
    if code == SUCCESS {
        // SAFETY: the driver has written the handle.
        handles::named(unsafe { *function }, owner, symbol);
    } else {
        // With lazy loading, this is where the driver finds that it cannot load the kernel.
        let (image, binaries) = (handles::find_image(owner), binaries::loaded());
        journal::refused(&KernelLaunch { symbol, image, binaries }, code);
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

wrap!(fn cuModuleLoad(module: *mut Handle, path: *const c_char) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_file_load(forward(), module, path) }
});

wrap!(fn cuLibraryLoadFromFile(
    library: *mut Handle, path: *const c_char,
    jit_options: Handle, jit_values: Handle, jit_count: c_uint,
    options: Handle, values: Handle, count: c_uint,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_file_load(forward(), library, path) }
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
    } else if let Some(image) = handles::find_image(library).filter(|_| is_unusable(code)) {
        journal::write(&Record::RefusedImage(image, DriverError(code)));
    }
    code
});

wrap!(fn cuKernelGetFunction(function: *mut Handle, kernel: Handle) |forward| {
    let code = forward();
    if code == SUCCESS {
        // SAFETY: the driver has written the handle.
        handles::same_as(unsafe { *function }, kernel);
    }
    // SAFETY: the code is the driver's answer for this kernel.
    unsafe { launching::after_preparing(code, kernel) }
});
