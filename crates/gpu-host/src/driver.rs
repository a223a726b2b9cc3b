//! Lists the visible GPUs by asking `libcuda.so.1`, since not every machine has nvidia-smi.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    path::PathBuf,
    sync::OnceLock,
};

use gpu_core::{
    arch::Sm,
    machine::{Driver, DriverState, Gpu},
    vars,
    version::Version,
};
use libloading::{Library, Symbol};

pub use crate::os::library_file;
use crate::{env, os};

const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;

static DRIVER: OnceLock<Driver> = OnceLock::new();

/// The driver, asked once and in a child process.
pub fn probe() -> &'static Driver {
    DRIVER.get_or_init(|| {
        os::in_child(env::probe_timeout(), query)
            .unwrap_or_else(|how| Driver::unusable(DriverState::Failed(how)))
    })
}

/// The driver, if it supports only releases before `toolkit`. A newer one is not started, which
/// can take seconds, since it gives its version without that.
pub fn probe_if_older_than(toolkit: Version) -> Option<&'static Driver> {
    let version = match DRIVER.get() {
        Some(driver) => driver.cuda,
        None => {
            os::in_child(env::probe_timeout(), || Cuda::open().and_then(Cuda::version).ok()).ok()?
        }
    };
    (version? < toolkit).then(probe)
}

/// The file that the loader takes for the driver. The driver is not started.
pub fn locate() -> Option<PathBuf> {
    os::in_child(env::probe_timeout(), || Cuda::open().ok()?.file_with("cuInit")).ok()?
}

/// The driver, asked in this process.
pub fn query() -> Driver {
    let cuda = match Cuda::open() {
        Ok(cuda) => cuda,
        Err(state) => return Driver::unusable(state),
    };
    let (state, gpus) = match cuda.init().and_then(|()| cuda.gpus()) {
        Ok(gpus) if gpus.is_empty() => (DriverState::NoDevice, gpus),
        Ok(gpus) => (DriverState::Ready, gpus),
        Err(state) => (state, Vec::new()),
    };
    if state == DriverState::Stub && env::is_on(vars::DRIVER_STUB) {
        return Driver::unusable(DriverState::Missing(
            "only the toolkit's stub is here".to_owned(),
        ));
    }
    Driver { state, library: cuda.file_with("cuInit"), cuda: cuda.version().ok(), gpus }
}

/// The driver library, loaded into this process for good.
#[derive(Debug, Clone, Copy)]
pub struct Cuda(&'static Library);

/// Calls a driver function with the given C signature, and gives the code that it returns.
macro_rules! code_of {
    ($cuda:expr, $name:literal($($argument:expr => $type:ty),*)) => {{
        // SAFETY: each use gives the signature that cuda.h has for that name, and passes
        // live handles, or pointers to locals of the size that the function writes.
        let code = unsafe {
            let function: Result<Symbol<'_, unsafe extern "C" fn($($type),*) -> c_int>, _> =
                $cuda.0.get($name);
            function.map(|function| function($($argument),*))
        };
        code.map_err(|_| DriverState::Failed(format!("lacks {}", $name)))
    }};
}

/// As `code_of!`, with any code but success as an error.
macro_rules! call {
    ($($call:tt)*) => {
        code_of!($($call)*).and_then(|code| match code {
            0 => Ok(()),
            code => Err(DriverState::from_code(code)),
        })
    };
}

impl Cuda {
    pub fn open() -> Result<Self, DriverState> {
        if !cfg!(target_os = "linux") {
            return Err(DriverState::Failed("can be used only on Linux".to_owned()));
        }
        // SAFETY: loading runs the driver's initialisers, which any CUDA program relies on.
        match unsafe { Library::new("libcuda.so.1") } {
            // The driver starts threads, so it must never be unloaded.
            Ok(library) => Ok(Self(Box::leak(Box::new(library)))),
            Err(error) => Err(DriverState::Missing(loader_message(&error))),
        }
    }

    /// The file that defines this symbol: the library's own, or one that it depends on.
    pub fn file_with(self, symbol: &str) -> Option<PathBuf> {
        library_file(self.0, symbol)
    }

    pub fn init(self) -> Result<(), DriverState> {
        call!(self, "cuInit"(0 => c_uint))
    }

    fn version(self) -> Result<Version, DriverState> {
        let mut code = 0;
        call!(self, "cuDriverGetVersion"(&mut code => *mut c_uint))?;
        Ok(Version::from_code(code))
    }

    fn gpus(self) -> Result<Vec<Gpu>, DriverState> {
        let mut count = 0;
        call!(self, "cuDeviceGetCount"(&mut count => *mut c_int))?;
        (0..count).map(|ordinal| self.gpu(ordinal)).collect()
    }

    fn device(self, ordinal: c_int) -> Result<c_int, DriverState> {
        let mut device = 0;
        call!(self, "cuDeviceGet"(&mut device => *mut c_int, ordinal => c_int))?;
        Ok(device)
    }

    fn gpu(self, ordinal: c_int) -> Result<Gpu, DriverState> {
        let device = self.device(ordinal)?;
        let attribute = |which| {
            let mut value = 0;
            call!(self, "cuDeviceGetAttribute"(&mut value => *mut c_uint, which => c_int, device => c_int))
                .map(|()| value)
        };
        let arch =
            Sm::new(attribute(COMPUTE_CAPABILITY_MAJOR)?, attribute(COMPUTE_CAPABILITY_MINOR)?);
        let (mut name, mut uuid, mut memory) = ([0u8; 256], [0u8; 16], 0);
        call!(self, "cuDeviceGetName"(name.as_mut_ptr().cast() => *mut c_char, 255 => c_int, device => c_int))?;
        // Only the second version gives a MIG instance its own UUID.
        call!(self, "cuDeviceGetUuid_v2"(&mut uuid => *mut [u8; 16], device => c_int)).or_else(
            |_| call!(self, "cuDeviceGetUuid"(&mut uuid => *mut [u8; 16], device => c_int)),
        )?;
        let sized = call!(self, "cuDeviceTotalMem_v2"(&mut memory => *mut usize, device => c_int));
        let hex = format!("{:032x}", u128::from_be_bytes(uuid));
        Ok(Gpu {
            index: ordinal as usize,
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            uuid: [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"),
            arch,
            memory: sized.ok().map(|()| memory as u64),
        })
    }
}

/// A hold on a device's primary context, which the runtime API and most bindings share.
#[derive(Debug)]
pub struct PrimaryContext {
    cuda: Cuda,
    device: c_int,
    handle: *mut c_void,
}

impl PrimaryContext {
    /// Also makes it this thread's current context.
    pub fn retain(ordinal: c_int) -> Result<Self, DriverState> {
        let cuda = Cuda::open()?;
        cuda.init()?;
        let (device, mut handle) = (cuda.device(ordinal)?, std::ptr::null_mut());
        call!(cuda, "cuDevicePrimaryCtxRetain"(&mut handle => *mut *mut c_void, device => c_int))?;
        let context = Self { cuda, device, handle };
        call!(cuda, "cuCtxSetCurrent"(handle => *mut c_void))?;
        Ok(context)
    }

    /// Waits for all its work, and gives the driver's code: zero unless some of it failed.
    pub fn synchronize(&self) -> Result<c_int, DriverState> {
        // Other code may have made another context current since.
        match code_of!(self.cuda, "cuCtxSetCurrent"(self.handle => *mut c_void))? {
            0 => code_of!(self.cuda, "cuCtxSynchronize"()),
            code => Ok(code),
        }
    }
}

impl Drop for PrimaryContext {
    fn drop(&mut self) {
        // Releasing a context does not stop it from being current.
        let _ = call!(self.cuda, "cuCtxSetCurrent"(std::ptr::null_mut() => *mut c_void));
        let _ = call!(self.cuda, "cuDevicePrimaryCtxRelease_v2"(self.device => c_int));
    }
}

/// What the dynamic loader said, which libloading keeps as the error's source.
pub fn loader_message(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or(error.to_string(), ToString::to_string)
}
