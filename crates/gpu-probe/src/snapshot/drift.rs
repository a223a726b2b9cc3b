//! Compares a snapshot with the machine as it is now.

use std::collections::BTreeSet;

use gpu_core::{Error, Result, join};

use super::{Recorded, Snapshot, came_with, is_pinned};
use crate::{
    libraries::{Libraries, LibraryCopy},
    pinned::Pinned,
    prober::Prober,
};

/// A recorded copy that programs no longer get as it was.
pub(super) struct Drift<'a> {
    pub was: &'a Recorded,
    pub now: String,
    pub cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// Its file was replaced or removed.
    Changed,
    /// Its file is as it was, and the loader takes something else.
    Displaced,
}

impl Snapshot {
    /// A machine error, with what was and what is, if a recorded library has drifted.
    pub fn check(&self, prober: &Prober, pinned: &[Pinned]) -> Result<()> {
        let drifts = self.drifts(prober, pinned)?;
        if drifts.is_empty() {
            return Ok(());
        }
        Err(report(&drifts)
            .hint("run `cargo gpu sync` to undo it, or `cargo gpu lock --from-host` to accept it"))
    }

    pub(super) fn drifts(&self, prober: &Prober, pinned: &[Pinned]) -> Result<Vec<Drift<'_>>> {
        let watched = self.libraries.iter().filter(|it| !is_pinned(it.library, pinned));
        let libraries: BTreeSet<_> = watched.clone().map(|it| it.library).collect();
        // A copy has not vanished because its virtual environment is no longer the active one.
        let folders: Vec<_> =
            watched.clone().filter_map(|it| Some(it.path.parent()?.to_owned())).collect();
        let now = Libraries::probe_only(prober, &Vec::from_iter(libraries), &folders)?;
        let drift = |was| {
            let changed = change(was, &now).map(|now| Drift { was, now, cause: Cause::Changed });
            changed.or_else(|| {
                let now = self.displacement(was, &now, pinned)?;
                Some(Drift { was, now, cause: Cause::Displaced })
            })
        };
        Ok(watched.filter_map(drift).collect())
    }

    fn displacement(&self, was: &Recorded, now: &Libraries, pinned: &[Pinned]) -> Option<String> {
        let namesakes = || self.libraries.iter().filter(|it| it.name == was.name);
        if !was.picked && namesakes().any(|it| it.picked) {
            return None;
        }
        let instead = format!("the loader {}", now.describe_pick(&was.name));
        let Some(picked) = now.picked(&was.name) else {
            return was.picked.then_some(instead);
        };
        if came_with(picked, pinned) {
            return None;
        }
        // Where the loader found none, a job may since have put any recorded copy on its path.
        let mut accepted = namesakes().filter(|it| it.picked == was.picked);
        if !accepted.any(|it| it.version == picked.version && it.cuda == picked.cuda) {
            return Some(instead);
        }
        let mut strays = picked.stray_parts.iter();
        let new = strays.find(|part| !was.stray_parts.contains(&part.file))?;
        Some(format!("it would load a part {new}"))
    }
}

fn change(was: &Recorded, now: &Libraries) -> Option<String> {
    let file = was.path.canonicalize().ok();
    let Some(copy) = now.copies.iter().find(|copy| Some(&copy.file) == file.as_ref()) else {
        // A new major has a new file name.
        let is_heir = |copy: &&LibraryCopy| {
            copy.library == was.library && copy.path.parent() == was.path.parent()
        };
        return Some(now.copies.iter().find(is_heir).map_or("gone".into(), ToString::to_string));
    };
    let is = Recorded::of(copy);
    let other_version = was.version.is_some() && (&was.version, was.cuda) != (&is.version, is.cuda);
    let owners = was.owner.as_ref().zip(is.owner.as_ref());
    let other_package =
        owners.is_some_and(|(was, is)| (&was.name, &was.version) != (&is.name, &is.version));
    if other_version || other_package {
        return Some(copy.to_string());
    }
    (was.size != is.size).then(|| format!("{copy}, in a file of another size"))
}

pub(super) fn report(drifts: &[Drift<'_>]) -> Error {
    let titles: BTreeSet<_> = drifts.iter().map(|drift| drift.was.library.title).collect();
    let notes =
        drifts.iter().flat_map(|it| [format!("was: {}", it.was), format!("now: {}", it.now)]);
    Error::machine(format!("{} changed after the snapshot was taken", join(titles, " and ")))
        .notes(notes)
}
