//! What the shim and the command tell each other. Both compile this file, and each uses half.
#![allow(dead_code, unreachable_pub)]

/// Names the file that the shim appends its records to, a line each.
pub const LOG_VARIABLE: &str = "CARGO_GPU_INTERNAL_WATCH_LOG";
/// Names a file with the symbols of the kernels to drop, a line each.
pub const DROP_VARIABLE: &str = "CARGO_GPU_INTERNAL_WATCH_DROP";
/// If this is set, the shim makes no driver call of its own.
pub const SILENT_VARIABLE: &str = "CARGO_GPU_INTERNAL_WATCH_SILENT";

/// In the list of kernels to drop, this stands for every launch, graphs included.
pub const EVERY_LAUNCH: &str = "*";

/// In that list, this stands for every launch of a graph. No symbol has a space.
pub const GRAPHS: &str = "its graphs";

/// The name by which the shim depends on the real driver.
pub const REAL_DRIVER: &std::ffi::CStr = c"libcuda-real.so";

/// Tells images apart by their content, since a program may load a copy at any address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageFingerprint(u64);

impl ImageFingerprint {
    /// A library's image can have hundreds of megabytes, so only this many bytes of it are read.
    const MOST_SAMPLES: usize = 1 << 16;

    /// `image` is a fatbin, or the text of PTX with no NUL after it.
    pub fn of(image: &[u8]) -> Self {
        // FNV-1a. The step is odd, so that it does not always meet the same byte of an instruction.
        let step = (image.len() / Self::MOST_SAMPLES) | 1;
        let bytes =
            image.len().to_le_bytes().into_iter().chain(image.iter().step_by(step).copied());
        Self(bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        }))
    }
}

/// A kernel, as far as the driver's handles show it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelLaunch {
    pub symbol: Option<String>,
    pub image: Option<ImageFingerprint>,
}

/// Each process writes a record once, however often the thing happens.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Record {
    /// The driver accepted a launch.
    Launched(KernelLaunch),
    /// A launch went into a graph, which may never run.
    Captured(KernelLaunch),
    /// A launch was kept from the driver.
    Dropped,
    /// The driver accepted the launch of a graph.
    Graph,
    /// The program looked up this wrapped function, and got the shim's.
    Lookup(String),
}

impl Record {
    pub fn to_line(&self) -> String {
        let describe = |kernel: &KernelLaunch| {
            let image = kernel.image.map(|image| image.0.to_string()).unwrap_or_default();
            format!("{image} {}", kernel.symbol.as_deref().unwrap_or_default().replace('\n', " "))
        };
        match self {
            Self::Launched(kernel) => format!("launched {}\n", describe(kernel)),
            Self::Captured(kernel) => format!("captured {}\n", describe(kernel)),
            Self::Dropped => "dropped \n".to_owned(),
            Self::Graph => "graph \n".to_owned(),
            Self::Lookup(function) => format!("lookup {function}\n"),
        }
    }

    /// `None` for a line that a killed process left unfinished.
    pub fn from_line(line: &str) -> Option<Self> {
        let (kind, rest) = line.strip_suffix('\n')?.split_once(' ')?;
        let kernel = || {
            let (image, symbol) = rest.split_once(' ')?;
            let symbol = (!symbol.is_empty()).then(|| symbol.to_owned());
            Some(KernelLaunch { symbol, image: image.parse().ok().map(ImageFingerprint) })
        };
        match kind {
            "launched" => kernel().map(Self::Launched),
            "captured" => kernel().map(Self::Captured),
            "dropped" => Some(Self::Dropped),
            "graph" => Some(Self::Graph),
            "lookup" => Some(Self::Lookup(rest.to_owned())),
            _ => None,
        }
    }
}
