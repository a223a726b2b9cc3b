//! Reaches the real driver.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    sync::OnceLock,
};

use crate::record::REAL_DRIVER;

/// A `CUresult`.
pub(crate) type DriverCode = c_int;
/// Any of the driver's handles, or a pointer that is only handed on.
pub(crate) type Handle = *mut c_void;

pub(crate) const SUCCESS: DriverCode = 0;
pub(crate) const NOT_FOUND: DriverCode = 500;

const RTLD_NOW: c_int = 2;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> Handle;
    fn dlsym(library: Handle, name: *const c_char) -> Handle;
}

/// The address of the real driver's function, or zero.
pub(crate) fn find_symbol(name: &CStr) -> usize {
    static LIBRARY: OnceLock<usize> = OnceLock::new();
    // SAFETY: the name is a C string. It is a link to a library that this one depends on.
    let library =
        *LIBRARY.get_or_init(|| unsafe { dlopen(REAL_DRIVER.as_ptr(), RTLD_NOW) } as usize);
    // SAFETY: the handle is from `dlopen`, and is never closed.
    if library == 0 { 0 } else { unsafe { dlsym(library as Handle, name.as_ptr()) as usize } }
}

/// Calls the real driver's function, and gives `NOT_FOUND` if it has none of that name.
///
/// The caller has to give the function's own C signature, and arguments that it accepts.
macro_rules! call_driver {
    ($name:ident($($argument:expr => $type:ty),* $(,)?)) => {{
        static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
        let name = std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes());
        match *ADDRESS.get_or_init(|| name.map_or(0, $crate::driver::find_symbol)) {
            0 => $crate::driver::NOT_FOUND,
            address => std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> $crate::driver::DriverCode>(address)($($argument),*),
        }
    }};
}

/// Exports a wrapper by each name. In its body, `$forward()` calls the real function with the same
/// arguments, and notes a fault that it reports.
macro_rules! wrap {
    (fn $name:ident, $($other:ident),+ ($($parameters:tt)*) |$forward:ident| $body:block) => {
        wrap!(fn $name($($parameters)*) |$forward| $body);
        wrap!(fn $($other),+ ($($parameters)*) |$forward| $body);
    };
    (fn $name:ident($($argument:ident: $type:ty),* $(,)?) |$forward:ident| $body:block) => {
        /// # Safety
        ///
        /// The arguments must be what the driver's function of this name accepts.
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C" fn $name($($argument: $type),*) -> $crate::driver::DriverCode {
            let $forward = || {
                // SAFETY: the signature is that of cuda.h, and the arguments are the caller's own.
                let code = unsafe { $crate::driver::call_driver!($name($($argument => $type),*)) };
                $crate::faults::observe(code)
            };
            $body
        }
    };
}

pub(crate) use call_driver;
pub(crate) use wrap;
