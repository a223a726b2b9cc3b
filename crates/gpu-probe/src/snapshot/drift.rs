//! Compares a snapshot with the machine as it is now.

use std::collections::BTreeSet;

use gpu_core::{Error, Result, join};

use super::{RecordedCopy, Snapshot, came_with_pin, is_pinned};
use crate::{
    libraries::{Libraries, LibraryCopy},
    pinned::PinnedLibrary,
    prober::Prober,
};

/// A recorded copy that programs no longer get as it was.
pub(super) struct CopyDrift {
    pub was: RecordedCopy,
    /// What they get now, in words.
    pub now: String,
    pub cause: DriftCause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DriftCause {
    /// Its file was replaced or removed.
    Changed,
    /// Its file is as it was, and the loader takes something else.
    Displaced,
}

impl Snapshot {
    /// Fails if a recorded library has drifted, and says what it was and what it is now.
    pub fn check(&self, prober: &Prober, pinned: &[PinnedLibrary]) -> Result<()> {
        let drifts = self.drifts(prober, pinned)?;
        if drifts.is_empty() {
            return Ok(());
        }
        let hint = "run `cargo gpu sync` to undo it, or `cargo gpu lock --from-host` to accept it";
        Err(error(&drifts).hint(hint))
    }

    pub(super) fn drifts(&self, prober: &Prober, pins: &[PinnedLibrary]) -> Result<Vec<CopyDrift>> {
        let watched = || self.libraries.iter().filter(|was| !is_pinned(was.library, pins));
        let libraries: Vec<_> = watched().map(|was| was.library).collect();
        // Search where each copy was, since its virtual environment may no longer be active.
        let folders: Vec<_> = watched().map(|was| was.folder().to_owned()).collect();
        let machine = Libraries::probe_only(prober, &libraries, &folders)?;
        let mut drifts = Vec::new();
        for was in watched().cloned() {
            if let Some(now) = change(&was, &machine) {
                drifts.push(CopyDrift { was, now, cause: DriftCause::Changed });
            } else if let Some(now) = self.displacement(&was, &machine, pins) {
                drifts.push(CopyDrift { was, now, cause: DriftCause::Displaced });
            }
        }
        Ok(drifts)
    }

    /// What the loader now takes in place of `was`, if that is drift.
    fn displacement(
        &self,
        was: &RecordedCopy,
        now: &Libraries,
        pinned: &[PinnedLibrary],
    ) -> Option<String> {
        let same_name = || self.libraries.iter().filter(|copy| copy.name == was.name);
        if !was.picked && same_name().any(|copy| copy.picked) {
            return None;
        }
        let Some(picked) = now.picked(&was.name) else {
            return was.picked.then(|| now.describe_pick(&was.name));
        };
        if came_with_pin(picked, pinned) {
            return None;
        }
        // If the loader picked no copy before, it may now pick any recorded one.
        let mut accepted = same_name().filter(|copy| copy.picked == was.picked);
        if !accepted.any(|copy| copy.version == picked.version && copy.cuda == picked.cuda) {
            return Some(now.describe_pick(&was.name));
        }
        let new = picked.stray_parts.iter().find(|part| !was.stray_parts.contains(&part.file))?;
        Some(format!("it would load a part {new}"))
    }
}

/// What the file of `was` has become, if it has changed.
fn change(was: &RecordedCopy, now: &Libraries) -> Option<String> {
    let file = was.path.canonicalize().ok();
    let Some(copy) = now.copies.iter().find(|copy| Some(&copy.file) == file.as_ref()) else {
        // A new major version has a new file name, so look for one in the same folder.
        let mut beside = now.copies.iter().filter(|copy| copy.path.parent() == Some(was.folder()));
        let replacement = beside.find(|copy| copy.library == was.library);
        return Some(replacement.map_or("gone".into(), ToString::to_string));
    };
    if is_another_release(was, copy) {
        return Some(copy.to_string());
    }
    (was.size != RecordedCopy::new(copy).size).then(|| format!("{copy}, in a file of another size"))
}

/// A version or package that was unknown when the snapshot was taken is not compared.
fn is_another_release(was: &RecordedCopy, now: &LibraryCopy) -> bool {
    if was.version.is_some() && (was.version != now.version || was.cuda != now.cuda) {
        return true;
    }
    let owners = was.owner.as_ref().zip(now.owner.as_ref());
    owners.is_some_and(|(was, now)| was.name != now.name || was.version != now.version)
}

pub(super) fn error(drifts: &[CopyDrift]) -> Error {
    let titles: BTreeSet<_> = drifts.iter().map(|drift| drift.was.library.title).collect();
    let notes =
        |CopyDrift { was, now, .. }: &CopyDrift| [format!("was: {was}"), format!("now: {now}")];
    Error::machine(format!("{} changed after the snapshot was taken", join(titles, " and ")))
        .notes(drifts.iter().flat_map(notes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::libraries::{
        Owner, PackageManager, StrayPart,
        tests::{machine, nccl, picked},
    };

    fn displacement(before: &[LibraryCopy], now: &Libraries) -> Vec<String> {
        let snapshot =
            Snapshot { version: 1, libraries: before.iter().map(RecordedCopy::new).collect() };
        snapshot.libraries.iter().filter_map(|was| snapshot.displacement(was, now, &[])).collect()
    }

    #[test]
    fn the_picked_copy_is_displaced_by_any_other_version() {
        let before = [picked(nccl("a", "2.2.0")), nccl("b", "2.1.0")];
        assert_eq!(displacement(&before, &machine([picked(nccl("c", "2.2.0"))])), [""; 0]);
        assert_eq!(
            displacement(&before, &machine([picked(nccl("b", "2.1.0"))])),
            ["the loader picks NCCL 2.1.0 for CUDA 12.9 at b/libnccl.so.2"]
        );
        assert_eq!(displacement(&before, &machine([])), ["the loader finds no libnccl.so.2"]);
    }

    #[test]
    fn where_none_was_picked_any_recorded_copy_may_be() {
        let before = [nccl("a", "2.2.0"), nccl("b", "2.1.0")];
        assert_eq!(displacement(&before, &machine([])), [""; 0]);
        assert_eq!(displacement(&before, &machine([picked(nccl("b", "2.1.0"))])), [""; 0]);
        assert_eq!(displacement(&before, &machine([picked(nccl("c", "2.3.0"))])).len(), 2);
    }

    #[test]
    fn only_a_new_stray_part_is_drift() {
        let whole = picked(nccl("a", "2.2.0"));
        let part = StrayPart { name: "part".into(), file: "b/part".into(), version: None };
        let mixed = machine([LibraryCopy { stray_parts: vec![part], ..whole.clone() }]);
        let expected = ["it would load a part from an unknown version: b/part"];
        assert_eq!(displacement(&[whole], &mixed), expected);
        assert_eq!(displacement(&mixed.copies, &mixed), [""; 0]);
    }

    #[test]
    fn a_release_differs_in_whatever_was_known_of_it() {
        let copy = |version: Option<&str>, package: Option<&str>| LibraryCopy {
            version: version.map(str::to_owned),
            owner: package.map(|version| Owner {
                name: "nccl".into(),
                version: version.into(),
                manager: PackageManager::Rpm,
            }),
            ..nccl("a", "2.2.0")
        };
        let differs = |was, now| is_another_release(&RecordedCopy::new(&was), &now);
        assert!(!differs(copy(Some("2.2"), Some("1")), copy(Some("2.2"), Some("1"))));
        assert!(differs(copy(Some("2.2"), Some("1")), copy(Some("2.2"), Some("2"))));
        assert!(differs(copy(Some("2.2"), None), copy(Some("2.1"), None)));
        assert!(differs(copy(Some("2.2"), None), copy(None, None)));
        assert!(!differs(copy(None, None), copy(Some("2.2"), Some("1"))));
    }
}
