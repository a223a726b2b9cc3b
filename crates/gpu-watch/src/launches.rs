//! What a watched program and its children launched.

use std::collections::BTreeSet;

pub use crate::record::KernelLaunch;
use crate::record::{GRAPHS, Record};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Launches {
    pub kernels: BTreeSet<KernelLaunch>,
    /// These went into a graph. The shim cannot tell whether that graph ran.
    pub captured: BTreeSet<KernelLaunch>,
    /// Whether a graph was launched. Its kernels are not among `kernels`.
    pub has_graph: bool,
    pub has_dropped: bool,
    /// The wrapped functions that the program got through `cuGetProcAddress`.
    pub lookups: BTreeSet<String>,
}

impl Launches {
    pub(crate) fn from_log(log: &str) -> Self {
        let mut launches = Self::default();
        for record in log.split_inclusive('\n').filter_map(Record::from_line) {
            match record {
                Record::Launched(kernel) => _ = launches.kernels.insert(kernel),
                Record::Captured(kernel) => _ = launches.captured.insert(kernel),
                Record::Dropped => launches.has_dropped = true,
                Record::Graph => launches.has_graph = true,
                Record::Lookup(function) => _ = launches.lookups.insert(function),
            }
        }
        launches
    }

    /// Whether a kernel ran. A graph may hold only copies, so it counts only if one was captured.
    pub fn any(&self) -> bool {
        !self.kernels.is_empty() || (self.has_graph && !self.captured.is_empty())
    }

    /// What can be dropped by itself: each symbol, and all graphs together.
    pub fn droppable(&self) -> Vec<&str> {
        self.symbols().into_iter().chain(self.has_graph.then_some(GRAPHS)).collect()
    }

    /// The symbols of the launched kernels that have a known one.
    pub fn symbols(&self) -> BTreeSet<&str> {
        self.kernels.iter().filter_map(|kernel| kernel.symbol.as_deref()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ImageFingerprint;

    #[test]
    fn records_read_back_and_an_unfinished_line_is_left_out() {
        let axpy = KernelLaunch {
            symbol: Some("axpy".into()),
            image: Some(ImageFingerprint::of(b"code")),
        };
        let records = [
            Record::Launched(axpy.clone()),
            Record::Launched(KernelLaunch::default()),
            Record::Dropped,
        ];
        let launches = Launches::from_log(
            &(String::from_iter(records.iter().map(Record::to_line)) + "launched 1 soft"),
        );
        assert_eq!(launches.kernels, BTreeSet::from([axpy, KernelLaunch::default()]));
        assert_eq!(Vec::from_iter(launches.symbols()), ["axpy"]);
        assert!(launches.has_dropped && !launches.has_graph);
    }

    #[test]
    fn a_graph_counts_only_with_a_captured_kernel() {
        assert!(!Launches::from_log(&Record::Graph.to_line()).any());
        let captured = Record::Captured(KernelLaunch::default()).to_line();
        assert!(!Launches::from_log(&captured).any());
        assert!(Launches::from_log(&(captured + &Record::Graph.to_line())).any());
    }

    #[test]
    fn one_changed_byte_or_another_length_is_another_image() {
        let of = |bytes: &[u8]| ImageFingerprint::of(bytes);
        assert_ne!(of(b"abc"), of(b"abd"));
        assert_ne!(of(&vec![0; 1 << 20]), of(&vec![0; (1 << 20) + 1]));
    }
}
