//! Writes the lock for a policy, moving no pin that still meets it.

use gpu_core::{
    ErrorKind, Result,
    config::{Platform, Policy},
    lock::{LibraryRequirements, Lock, LockedToolkit, Requirements},
};
use gpu_host::toolkit::{Toolkit, ToolkitRequest, ToolkitSearch};

use crate::{installer::Installer, pins::SolveScope};

/// Which pins may move although they still meet the policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refresh {
    Nothing,
    /// A toolkit that is locked only by its versions gets its packages.
    MissingPackages,
    /// Every pin moves to the newest build that meets the policy.
    Everything,
}

pub struct NewLock {
    pub lock: Lock,
    pub warnings: Vec<String>,
}

/// Which of this machine's toolkits may be locked when the channel cannot be reached.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fallback {
    None,
    SameRelease,
    AnyRelease,
}

impl Installer<'_> {
    pub fn lock(&self, policy: &Policy, old: Option<&Lock>, refresh: Refresh) -> Result<NewLock> {
        let (this_machine, archs) = (Platform::detect()?, policy.archs());
        let platforms = Lock::platforms(old, policy, this_machine);
        let kept = old.filter(|_| refresh != Refresh::Everything);
        let mut releases = kept.map_or(policy.toolkits(), |lock| lock.releases_for(policy));
        let (mut toolkits, mut warnings) = (Vec::new(), Vec::new());
        for &platform in &platforms {
            for release in &mut releases {
                let scope = SolveScope { release: *release, platform, archs: &archs };
                let fallback = match old {
                    _ if platform != this_machine => Fallback::None,
                    Some(old) if old.entry(*release, platform).is_some() => Fallback::None,
                    None if !policy.names_toolkit() && platforms.len() == 1 => Fallback::AnyRelease,
                    _ => Fallback::SameRelease,
                };
                let kept_entry = kept.and_then(|lock| {
                    lock.entry(*release, platform)
                        .filter(|entry| scope.is_served_by(entry, &lock.archs))
                });
                let mut entry = match kept_entry {
                    Some(entry) if refresh == Refresh::MissingPackages => {
                        self.with_packages(entry, scope, &mut warnings)
                    }
                    Some(entry) => entry.clone(),
                    None => self.new_entry(scope, fallback, &mut warnings)?,
                };
                *release = entry.release;
                let scope = SolveScope { release: entry.release, ..scope };
                self.pin_compiler_and_libraries(&mut entry, policy, kept, scope)?;
                toolkits.push(entry);
            }
        }
        // A solve that was interrupted may have ended in a warning.
        self.listener.check_interrupt()?;
        let requirements = Requirements {
            toolkit_from_machine: releases != policy.toolkits(),
            toolkit: releases,
            ..Requirements::from_policy(policy)
        };
        Ok(NewLock { lock: Lock::new(archs, requirements, toolkits), warnings })
    }

    /// The channel's toolkit, or this machine's own where that one could not be had.
    fn new_entry(
        &self,
        scope: SolveScope<'_>,
        fallback: Fallback,
        warnings: &mut Vec<String>,
    ) -> Result<LockedToolkit> {
        let solved = self.pin_toolkit(scope, None);
        let is_out_of_reach = match &solved {
            Ok(entry) => {
                self.is_offline && self.search(&ToolkitRequest::Default, Some(entry)).is_none()
            }
            Err(error) => {
                self.is_offline || (error.kind == ErrorKind::Machine && self.is_unreachable.get())
            }
        };
        if !is_out_of_reach || fallback == Fallback::None {
            return solved;
        }
        let named = ToolkitRequest::new(None)
            .ok()
            .filter(|request| matches!(request, ToolkitRequest::Folder(_)));
        let requests = named
            .into_iter()
            .chain([ToolkitRequest::Release(scope.release), ToolkitRequest::Default]);
        let own = requests
            .filter_map(|request| self.search(&request, None))
            .find(|toolkit| toolkit.release() == scope.release || fallback == Fallback::AnyRelease);
        let Some(own) = own else { return solved };
        warnings.push(format!(
            "with no network, {own} is locked by its versions; \
             `cargo gpu lock` adds the packages once there is one"
        ));
        Ok(LockedToolkit {
            nvcc: own.facts.nvcc.clone(),
            versions: Some(own.part_versions()),
            ..LockedToolkit::empty(own.release(), scope.platform)
        })
    }

    fn search(&self, request: &ToolkitRequest, locked: Option<&LockedToolkit>) -> Option<Toolkit> {
        ToolkitSearch { store: &self.store, request, locked }.find().ok()
    }

    /// The same entry, with the packages of that very build if the channel has them.
    fn with_packages(
        &self,
        entry: &LockedToolkit,
        scope: SolveScope<'_>,
        warnings: &mut Vec<String>,
    ) -> LockedToolkit {
        if entry.versions.is_none() || self.is_offline {
            return entry.clone();
        }
        match self.pin_toolkit(scope, Some(entry)) {
            Ok(solved) => {
                LockedToolkit { versions: None, packages: solved.packages, ..entry.clone() }
            }
            Err(error) => {
                let why = match error.kind {
                    ErrorKind::Input => {
                        "the channel lacks that build, and `cargo gpu lock --update` would take another"
                    }
                    _ => &error.message,
                };
                warnings.push(format!("CUDA {} stays locked by its versions: {why}", entry.nvcc));
                entry.clone()
            }
        }
    }

    /// Solves the host compiler and the libraries again, if what is wanted of them has changed.
    fn pin_compiler_and_libraries(
        &self,
        entry: &mut LockedToolkit,
        policy: &Policy,
        kept: Option<&Lock>,
        scope: SolveScope<'_>,
    ) -> Result<()> {
        let before = kept.map(|lock| &lock.requirements);
        let is_same_compiler = before.is_some_and(|old| old.host_compiler == policy.host_compiler);
        match &policy.host_compiler {
            None => entry.host_compiler.clear(),
            Some(_) if is_same_compiler && !entry.host_compiler.is_empty() => {}
            Some(compiler) => {
                entry.host_compiler = self.pin_host_compiler(compiler, scope.platform)?
            }
        }

        let parts = |libraries: &LibraryRequirements| {
            Vec::from_iter(libraries.iter().map(|(name, pin)| (name.clone(), pin.headers_only)))
        };
        let is_same_set =
            before.is_some_and(|old| parts(&old.libraries) == parts(&policy.libraries));
        if !is_same_set || entry.unmet(&policy.libraries).next().is_some() {
            let preferred = [entry.libraries.clone(), entry.packages.clone()].concat();
            entry.libraries = self.pin_libraries(&policy.libraries, scope, &preferred)?;
        }
        Ok(())
    }
}
