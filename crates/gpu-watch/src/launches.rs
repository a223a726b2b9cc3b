//! What a watched program and its children launched.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    driver_error::DriverError,
    record::{Denial, ImageFingerprint, KernelLaunch, Record, Writer},
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Launches {
    /// Those of launched graphs too.
    pub kernels: BTreeSet<KernelLaunch>,
    /// Whether launches were dropped, and only those that were to be.
    pub has_dropped: bool,
    /// The first sticky error of a context.
    pub fault: Option<DriverError>,
    /// The kernels that the driver refused to launch, or to make ready for a launch. They may also
    /// be among `kernels`.
    pub refused: BTreeMap<KernelLaunch, DriverError>,
    /// The well-formed images that the driver could not run, so that none of their kernels was named.
    pub refused_images: BTreeMap<ImageFingerprint, DriverError>,
    /// Set only if no launch followed it.
    pub denial: Option<Denial>,
    pub blind_spots: BTreeSet<BlindSpot>,
    /// The wrapped functions that the program got through `cuGetProcAddress`.
    pub lookups: BTreeSet<String>,
    /// The same, for each process alone.
    pub by_process: BTreeMap<u32, Launches>,
    /// The same, by the key of each test. What came outside of any test has an empty key.
    pub by_test: BTreeMap<String, Launches>,
}

/// Something that the watcher knows it did not see.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum BlindSpot {
    /// A kernel outlasted the wait for its context, and may have been about to fault.
    #[display("a kernel was still running at the end, and may yet have faulted")]
    StillRunning,
    /// A context that launched could not be asked for its error, as when its process was killed or
    /// called `_exit`. An error that the process got from a wait is still in `fault`.
    #[display("a process ended before it could be checked for a kernel's fault")]
    UnaskedContext,
    /// A launched graph may have run kernels that are not in `kernels`.
    #[display("a graph has a node whose kernels cannot be counted, such as a conditional one")]
    UnseenNode,
}

type Line = (Writer, Record);

fn group<'a, K: Ord>(lines: &[&'a Line], key: fn(&Writer) -> K) -> BTreeMap<K, Vec<&'a Line>> {
    let mut groups: BTreeMap<K, Vec<_>> = BTreeMap::new();
    lines.iter().for_each(|line| groups.entry(key(&line.0)).or_default().push(*line));
    groups
}

impl Launches {
    pub(crate) fn from_log(log: &str) -> Self {
        let lines = Vec::from_iter(log.split_inclusive('\n').filter_map(Record::from_line));
        let lines = Vec::from_iter(&lines);
        let tests = group(&lines, |writer| writer.test.clone()).into_iter();
        let by_test = tests.map(|(key, lines)| (key, Self::from_lines(&lines))).collect();
        Self { by_test, ..Self::from_lines(&lines) }
    }

    fn from_lines(lines: &[&Line]) -> Self {
        let read = |lines: &[&Line]| Self::from_records(lines.iter().map(|line| line.1.clone()));
        let processes = group(lines, |writer| writer.process).into_iter();
        Self {
            by_process: processes.map(|(id, lines)| (id, read(&lines))).collect(),
            ..read(lines)
        }
    }

    fn from_records(records: impl IntoIterator<Item = Record>) -> Self {
        let mut launches = Self::default();
        let (mut unasked_contexts, mut has_dropped_another) = (0_i64, false);
        for record in records {
            match record {
                Record::Launched(kernel) => _ = launches.kernels.insert(kernel),
                Record::Refused(kernel, error) => {
                    _ = launches.refused.entry(kernel).or_insert(error)
                }
                Record::RefusedImage(image, error) => {
                    launches.refused_images.entry(image).or_insert(error);
                }
                Record::Dropped => launches.has_dropped = true,
                Record::DroppedAnother => has_dropped_another = true,
                Record::Fault(error) => _ = launches.fault.get_or_insert(error),
                Record::Denied(denial) => _ = launches.denial.get_or_insert(denial),
                Record::DenialEnded => launches.denial = None,
                Record::ContextInUse => unasked_contexts += 1,
                Record::ContextAsked => unasked_contexts -= 1,
                Record::StillRunning => _ = launches.blind_spots.insert(BlindSpot::StillRunning),
                Record::UnseenNode => _ = launches.blind_spots.insert(BlindSpot::UnseenNode),
                Record::Lookup(function) => _ = launches.lookups.insert(function),
            }
        }
        launches.has_dropped &= !has_dropped_another;
        launches.blind_spots.extend((unasked_contexts > 0).then_some(BlindSpot::UnaskedContext));
        launches
    }

    /// Whether a kernel ran.
    pub fn any(&self) -> bool {
        !self.kernels.is_empty()
    }

    /// The symbols of the launched kernels that have a known one.
    pub fn symbols(&self) -> BTreeSet<&str> {
        self.kernels.iter().filter_map(|kernel| kernel.symbol.as_deref()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BinaryFingerprint;

    fn by(process: u32) -> Writer {
        Writer { process, test: String::new() }
    }

    #[test]
    fn each_test_has_its_own_records() {
        let in_test = Record::Dropped.to_line(&Writer { process: 1, test: "1.2".into() });
        let launches = Launches::from_log(&(in_test + &Record::UnseenNode.to_line(&by(1))));
        assert!(launches.by_test["1.2"].by_process[&1].has_dropped);
        assert!(launches.has_dropped && !launches.by_test[""].has_dropped);
    }

    #[test]
    fn any_changed_byte_is_another_binary() {
        let read = |bytes: &[u8]| BinaryFingerprint::read(bytes).unwrap();
        let mut bytes = vec![0; 200_001];
        let first = read(&bytes);
        bytes[100_003] = 1;
        assert!(first != read(&bytes) && first.size() == Some(200_001));
        // Bundles store it, so it may never change.
        assert_eq!(read(b"a").0, "1-f3051f493b3903f5");
    }

    fn read(records: &[Record]) -> Launches {
        Launches::from_log(&String::from_iter(records.iter().map(|it| it.to_line(&by(1)))))
    }

    #[test]
    fn records_read_back_and_an_unfinished_line_is_left_out() {
        let axpy = KernelLaunch {
            symbol: Some("axpy".into()),
            image: Some(ImageFingerprint::new(b"code")),
            binaries: Some(vec![BinaryFingerprint("1-a".into()), BinaryFingerprint("2-b".into())]),
        };
        let records = [
            Record::Launched(axpy.clone()),
            Record::Launched(KernelLaunch::default()),
            Record::Dropped,
        ];
        let launches = Launches::from_log(
            &(String::from_iter(records.iter().map(|it| it.to_line(&by(1)))) + "1 launched 1 soft"),
        );
        assert_eq!(launches.kernels, BTreeSet::from([axpy, KernelLaunch::default()]));
        assert_eq!(Vec::from_iter(launches.symbols()), ["axpy"]);
        assert!(launches.has_dropped);
    }

    #[test]
    fn a_denial_stands_until_a_launch_follows_it() {
        let (context, memory) = (Denial::Context(DriverError(46)), Denial::Memory { bytes: 8 });
        let [first, second] = [&context, &memory].map(|denial| Record::Denied(denial.clone()));
        assert_eq!(read(&[first.clone(), second.clone()]).denial, Some(context));
        assert_eq!(read(&[first.clone(), Record::DenialEnded]).denial, None);
        assert_eq!(read(&[first, Record::DenialEnded, second]).denial, Some(memory));
    }

    #[test]
    fn a_launch_ends_only_its_own_processs_denial_when_each_is_read_alone() {
        let denied = Record::Denied(Denial::Memory { bytes: 8 }).to_line(&by(1));
        let launches = Launches::from_log(&(denied + &Record::DenialEnded.to_line(&by(2))));
        assert!(launches.denial.is_none() && launches.by_process[&1].denial.is_some());
    }

    #[test]
    fn each_context_that_launched_has_to_be_asked() {
        let records = [Record::ContextInUse, Record::ContextAsked, Record::ContextInUse];
        assert_eq!(read(&records[..2]).blind_spots, BTreeSet::new());
        assert_eq!(read(&records).blind_spots, BTreeSet::from([BlindSpot::UnaskedContext]));
    }

    #[test]
    fn one_changed_byte_or_another_length_is_another_image() {
        let of = |bytes: &[u8]| ImageFingerprint::new(bytes);
        assert_ne!(of(b"abc"), of(b"abd"));
        assert_ne!(of(&vec![0; 1 << 20]), of(&vec![0; (1 << 20) + 1]));
    }
}
