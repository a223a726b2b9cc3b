//! Wraps `cuGetProcAddress`, through which cudart and NVIDIA's libraries get every other function.

use std::ffi::{CStr, CString, c_char, c_int};

use crate::{
    driver::{self, DriverCode, Handle, SUCCESS, wrap},
    journal, launching, loading,
    record::Record,
};

/// In the flags of a lookup: the caller wants the form with a default stream for each thread.
const PER_THREAD_STREAM: u64 = 2;

/// From this CUDA version on, `cuGetProcAddress` itself means its second form.
const SECOND_FORM_SINCE: c_int = 12_000;

fn wrapper_named(name: &str) -> Option<Handle> {
    macro_rules! one_of {
        ($($module:ident::$function:ident),* $(,)?) => {
            match name {
                $(stringify!($function) => Some($module::$function as Handle),)*
                _ => None,
            }
        };
    }
    one_of!(
        launching::cuLaunchKernel,
        launching::cuLaunchKernel_ptsz,
        launching::cuLaunchCooperativeKernel,
        launching::cuLaunchCooperativeKernel_ptsz,
        launching::cuLaunchKernelEx,
        launching::cuLaunchKernelEx_ptsz,
        launching::cuGraphLaunch,
        launching::cuGraphLaunch_ptsz,
        loading::cuModuleLoadData,
        loading::cuModuleLoadDataEx,
        loading::cuModuleLoadFatBinary,
        loading::cuLibraryLoadData,
        loading::cuModuleUnload,
        loading::cuLibraryUnload,
        loading::cuModuleGetFunction,
        loading::cuLibraryGetKernel,
        loading::cuLibraryGetModule,
        loading::cuKernelGetFunction,
        self::cuGetProcAddress,
        self::cuGetProcAddress_v2,
    )
}

/// The exported function that a lookup stands for. It is chosen by name, since the address that
/// the driver hands out need not be the exported one.
fn exported_name(symbol: &str, version: c_int, flags: u64) -> String {
    match symbol {
        "cuGetProcAddress" if version >= SECOND_FORM_SINCE => format!("{symbol}_v2"),
        _ if symbol.contains("Launch") && flags & PER_THREAD_STREAM != 0 => {
            format!("{symbol}_ptsz")
        }
        _ => symbol.to_owned(),
    }
}

/// # Safety
///
/// `code` must be what the driver answered to a lookup with these arguments.
unsafe fn after_lookup(
    code: DriverCode,
    symbol: *const c_char,
    address: *mut Handle,
    version: c_int,
    flags: u64,
) -> DriverCode {
    // SAFETY: after a success the symbol is a C string, and the driver has written the address.
    unsafe {
        if code != SUCCESS || (*address).is_null() {
            return code;
        }
        let name = exported_name(&CStr::from_ptr(symbol).to_string_lossy(), version, flags);
        let is_exported =
            || CString::new(name.as_str()).is_ok_and(|name| driver::address_of(&name) != 0);
        if let Some(wrapper) = wrapper_named(&name).filter(|_| is_exported()) {
            *address = wrapper;
            journal::write(&Record::Lookup(name));
        }
    }
    code
}

wrap!(fn cuGetProcAddress(symbol: *const c_char, address: *mut Handle, version: c_int, flags: u64) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_lookup(forward(), symbol, address, version, flags) }
});

wrap!(fn cuGetProcAddress_v2(
    symbol: *const c_char, address: *mut Handle, version: c_int, flags: u64, status: Handle,
) |forward| {
    // SAFETY: the code is the driver's answer for these arguments.
    unsafe { after_lookup(forward(), symbol, address, version, flags) }
});
