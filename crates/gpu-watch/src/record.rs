//! What the shim and the command tell each other. Both compile this file, and each uses half.
#![allow(dead_code, unreachable_pub)]

use std::io::{self, Read};

use crate::driver_error::DriverError;

/// Names the file that the shim appends its records to, a line each, after the process's id.
pub const LOG_VARIABLE: &str = "CARGO_GPU_INTERNAL_WATCH_LOG";
/// Names a file with the symbols of the kernels to drop, a line each.
pub const DROP_VARIABLE: &str = "CARGO_GPU_INTERNAL_WATCH_DROP";
/// If this is set, the shim makes no call of its own that the driver could refuse.
pub const SILENT_VARIABLE: &str = "CARGO_GPU_INTERNAL_WATCH_SILENT";

/// The key of the test that is running, in a process that runs several, and in its children.
pub const TEST_VARIABLE: &str = "CARGO_GPU_INTERNAL_WATCH_TEST";
/// The shim's own function, which such a process calls with that key before each test, and with an
/// empty one after it.
pub const ENTER_TEST: &str = "cargoGpuEnterTest";

/// With this extension, the log's path names a file with a [`BinaryFingerprint`] on each line, if
/// the shim is to say which of them a process has loaded.
pub const BINARIES_EXTENSION: &str = "binaries";
/// With this extension, the log's path names a file of one byte that the run's processes share.
pub const DENIED_EXTENSION: &str = "denied";

/// In the list of kernels to drop, this stands for every kernel, named or not.
pub const EVERY_LAUNCH: &str = "*";

/// A link to the real driver, beside the shim.
pub const REAL_DRIVER: &std::ffi::CStr = c"libcuda-real.so";

/// Tells images apart by their content, since a program may load a copy at any address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageFingerprint(u64);

impl ImageFingerprint {
    /// A library's image can have hundreds of megabytes, so only this many bytes of it are read.
    const MOST_SAMPLES: usize = 1 << 16;

    /// `image` is a fatbin, or the text of PTX with no NUL after it.
    pub fn new(image: &[u8]) -> Self {
        // FNV-1a. The step is odd, so that it does not always meet the same byte of an instruction.
        let step = (image.len() / Self::MOST_SAMPLES) | 1;
        let bytes =
            image.len().to_le_bytes().into_iter().chain(image.iter().step_by(step).copied());
        Self(bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        }))
    }
}

/// Tells libraries and programs apart by all of their bytes. Bundles store its text.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BinaryFingerprint(pub String);

impl BinaryFingerprint {
    pub fn read(mut file: impl Read) -> io::Result<Self> {
        let (mut size, mut hash, mut block) = (0, 0_u64, Vec::new());
        while file.by_ref().take(1 << 16).read_to_end(&mut block)? > 0 {
            size += block.len();
            block.resize(block.len().next_multiple_of(8), 0);
            for word in block.chunks_exact(8) {
                let word = u64::from_le_bytes(word.try_into().expect("it has eight bytes"));
                hash = (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
            block.clear();
        }
        Ok(Self(format!("{size}-{hash:016x}")))
    }

    pub fn size(&self) -> Option<u64> {
        self.0.split('-').next()?.parse().ok()
    }
}

/// Who wrote a record.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Writer {
    pub process: u32,
    /// The value of [`TEST_VARIABLE`], which is empty outside a test.
    pub test: String,
}

/// A kernel, as far as the driver's handles show it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KernelLaunch {
    pub symbol: Option<String>,
    pub image: Option<ImageFingerprint>,
    /// Of those that were looked for, the ones that its process had loaded. `None` if none was.
    pub binaries: Option<Vec<BinaryFingerprint>>,
}

/// What the driver withheld from a program, which then could not use the GPU.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Denial {
    Context(DriverError),
    /// An allocation that the GPU is large enough for.
    Memory {
        bytes: u64,
    },
}

/// A line of the log.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Record {
    /// The driver accepted a launch, of the kernel or of a graph that holds it.
    Launched(KernelLaunch),
    Refused(KernelLaunch, DriverError),
    RefusedImage(ImageFingerprint, DriverError),
    /// A launch was kept from the driver.
    Dropped,
    /// So was the launch of a kernel that was to run.
    DroppedAnother,
    /// A call gave a sticky error.
    Fault(DriverError),
    Denied(Denial),
    /// A launch followed a denial.
    DenialEnded,
    /// A context has launched, and has yet to be asked for its error.
    ContextInUse,
    /// One such context has been asked.
    ContextAsked,
    /// A context that was asked did not finish its work in time.
    StillRunning,
    /// A launched graph has a node whose kernels are not known.
    UnseenNode,
    /// The program looked up this wrapped function, and got the shim's.
    Lookup(String),
}

impl Record {
    pub fn to_line(&self, Writer { process, test }: &Writer) -> String {
        let describe = |kernel: &KernelLaunch| {
            let image = kernel.image.map(|image| image.0.to_string()).unwrap_or_default();
            let binaries = kernel.binaries.as_ref().map_or("?".to_owned(), |list| {
                Vec::from_iter(list.iter().map(|binary| binary.0.as_str())).join(",")
            });
            let symbol = kernel.symbol.as_deref().unwrap_or_default().replace('\n', " ");
            format!("{image} {binaries} {symbol}")
        };
        let (kind, rest) = match self {
            Self::Launched(kernel) => ("launched", describe(kernel)),
            Self::Refused(kernel, error) => {
                ("refused", format!("{} {}", error.0, describe(kernel)))
            }
            Self::RefusedImage(image, error) => {
                ("refused-image", format!("{} {}", error.0, image.0))
            }
            Self::Dropped => ("dropped", String::new()),
            Self::DroppedAnother => ("dropped-another", String::new()),
            Self::Fault(error) => ("fault", error.0.to_string()),
            Self::Denied(Denial::Context(error)) => ("denied-context", error.0.to_string()),
            Self::Denied(Denial::Memory { bytes }) => ("denied-memory", bytes.to_string()),
            Self::DenialEnded => ("denial-ended", String::new()),
            Self::ContextInUse => ("context-in-use", String::new()),
            Self::ContextAsked => ("context-asked", String::new()),
            Self::StillRunning => ("still-running", String::new()),
            Self::UnseenNode => ("unseen-node", String::new()),
            Self::Lookup(function) => ("lookup", function.clone()),
        };
        format!("{process} {test} {kind} {rest}\n")
    }

    /// `None` for a line that a killed process left unfinished.
    pub fn from_line(line: &str) -> Option<(Writer, Self)> {
        let (process, rest) = line.strip_suffix('\n')?.split_once(' ')?;
        let (test, record) = rest.split_once(' ')?;
        Some((
            Writer { process: process.parse().ok()?, test: test.to_owned() },
            Self::parse(record)?,
        ))
    }

    fn parse(text: &str) -> Option<Self> {
        let (kind, rest) = text.split_once(' ')?;
        let error = |text: &str| text.parse().ok().map(DriverError);
        let image = |text: &str| text.parse().ok().map(ImageFingerprint);
        let kernel = |text: &str| {
            let (fingerprint, rest) = text.split_once(' ')?;
            let (list, symbol) = rest.split_once(' ')?;
            let binaries = list.split_terminator(',').map(|it| BinaryFingerprint(it.to_owned()));
            let binaries = (list != "?").then(|| binaries.collect());
            let symbol = (!symbol.is_empty()).then(|| symbol.to_owned());
            Some(KernelLaunch { symbol, image: image(fingerprint), binaries })
        };
        Some(match (kind, rest.split_once(' ')) {
            ("launched", _) => Self::Launched(kernel(rest)?),
            ("refused", Some((code, rest))) => Self::Refused(kernel(rest)?, error(code)?),
            ("refused-image", Some((code, rest))) => Self::RefusedImage(image(rest)?, error(code)?),
            ("dropped", _) => Self::Dropped,
            ("dropped-another", _) => Self::DroppedAnother,
            ("fault", _) => Self::Fault(error(rest)?),
            ("denied-context", _) => Self::Denied(Denial::Context(error(rest)?)),
            ("denied-memory", _) => Self::Denied(Denial::Memory { bytes: rest.parse().ok()? }),
            ("denial-ended", _) => Self::DenialEnded,
            ("context-in-use", _) => Self::ContextInUse,
            ("context-asked", _) => Self::ContextAsked,
            ("still-running", _) => Self::StillRunning,
            ("unseen-node", _) => Self::UnseenNode,
            ("lookup", _) => Self::Lookup(rest.to_owned()),
            _ => return None,
        })
    }
}
