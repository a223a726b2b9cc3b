//! What the installer tells its caller, and the bytes that have arrived, from rattler's many events.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use gpu_core::Result;
use rattler::install::Transaction;
use rattler_conda_types::{PrefixRecord, RepoDataRecord};

pub trait InstallListener {
    /// A step that may take long, such as "Solving" and "CUDA 12.9 for linux-64".
    fn starting(&self, verb: &str, what: &str);
    /// Called every few seconds during a long download.
    fn still_waiting(&self, what: &str, elapsed: Duration);
    fn warning(&self, text: &str);
    /// Called often. An error ends the work.
    fn check_interrupt(&self) -> Result<()>;
}

pub trait DownloadProgress: Send + Sync {
    /// Another process is installing the same packages.
    fn waiting(&self);
    /// So many bytes of all the packages are here.
    fn downloaded(&self, bytes: u64);
}

pub(crate) struct ByteCounter {
    progress: Arc<dyn DownloadProgress>,
    /// The bytes so far, by operation.
    arrived: Mutex<HashMap<usize, u64>>,
}

impl ByteCounter {
    pub(crate) fn new(progress: Arc<dyn DownloadProgress>) -> Self {
        Self { progress, arrived: Mutex::default() }
    }

    fn note(&self, operation: usize, bytes: u64) {
        let mut arrived = self.arrived.lock().unwrap_or_else(PoisonError::into_inner);
        arrived.insert(operation, bytes);
        self.progress.downloaded(arrived.values().sum());
    }
}

/// Each `start` returns the number that later events go by, which here is always the operation's.
#[rustfmt::skip]
impl rattler::install::Reporter for ByteCounter {
    fn on_download_progress(&self, operation: usize, bytes: u64, _: Option<u64>) {
        self.note(operation, bytes);
    }

    fn on_link_start(&self, operation: usize, record: &RepoDataRecord) -> usize {
        self.note(operation, record.package_record.size.unwrap_or_default());
        operation
    }

    fn on_populate_cache_start(&self, operation: usize, _: &RepoDataRecord) -> usize { operation }
    fn on_validate_start(&self, operation: usize) -> usize { operation }
    fn on_download_start(&self, operation: usize) -> usize { operation }
    fn on_unlink_start(&self, operation: usize, _: &PrefixRecord) -> usize { operation }
    fn on_post_link_start(&self, _: &str, _: &str) -> usize { 0 }
    fn on_pre_unlink_start(&self, _: &str, _: &str) -> usize { 0 }
    fn on_transaction_start(&self, _: &Transaction<PrefixRecord, RepoDataRecord>) {}
    fn on_transaction_operation_start(&self, _: usize) {}
    fn on_validate_complete(&self, _: usize) {}
    fn on_download_completed(&self, _: usize) {}
    fn on_populate_cache_complete(&self, _: usize) {}
    fn on_unlink_complete(&self, _: usize) {}
    fn on_link_complete(&self, _: usize) {}
    fn on_transaction_operation_complete(&self, _: usize) {}
    fn on_transaction_complete(&self) {}
    fn on_post_link_complete(&self, _: usize, _: bool) {}
    fn on_pre_unlink_complete(&self, _: usize, _: bool) {}
}
