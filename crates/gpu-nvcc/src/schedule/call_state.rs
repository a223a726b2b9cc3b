//! What a call has so far, and which of its steps can follow. It does no IO.

use std::collections::{BTreeMap, BTreeSet};

use gpu_cache::record::Product;
use gpu_core::{
    arch::Arch,
    config::Output,
    digest::Digest,
    dump::DumpedImage,
    image::{Code, Image},
    resources::ResourceReport,
};

use super::steps::Step;
use crate::{BarePtx, NvccCall, programs::pass::SourcePass};

/// How a call is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Stages,
    OneCall,
}

pub(super) struct CallState<'a> {
    pub(super) call: &'a NvccCall,
    route: Route,
    /// The PTX of each arch is here, also where only its SASS is wanted.
    images: BTreeMap<Image, Digest>,
    /// The archs whose PTX needs nothing more of ptxas.
    finished_archs: BTreeSet<Arch>,
    host_object: Option<Digest>,
    host_interfaces: BTreeSet<Option<Digest>>,
    artifact: Option<Digest>,
    pub(super) declarations: BTreeSet<Digest>,
    pub(super) diagnostics: BTreeSet<String>,
    pub(super) resources: ResourceReport,
    pub(super) dumped: Option<Vec<DumpedImage>>,
}

impl<'a> CallState<'a> {
    pub(super) fn new(call: &'a NvccCall, route: Route) -> Self {
        Self {
            call,
            route,
            images: BTreeMap::new(),
            finished_archs: BTreeSet::new(),
            host_object: None,
            host_interfaces: BTreeSet::new(),
            artifact: None,
            declarations: BTreeSet::new(),
            diagnostics: BTreeSet::new(),
            resources: ResourceReport::default(),
            dumped: None,
        }
    }

    /// PTX that has no SASS beside it is made apart, if ptxas is to read it.
    pub(super) fn first_steps(&self) -> Vec<Step> {
        let images = &self.call.images;
        let is_in_one_call = |image: &&Image| {
            let is_bare = !images.contains(&Image::sass(image.arch));
            self.route == Route::OneCall && (!is_bare || self.call.bare_ptx == BarePtx::Unchecked)
        };
        let apart = images.iter().filter(|image| !is_in_one_call(image));
        let mut archs = BTreeSet::from_iter(apart.map(|image| image.arch));
        let first = match (self.route, self.call.output) {
            (Route::OneCall, _) => Some(SourcePass::Whole),
            // The oldest arch, since one that is added later is most often newer.
            (Route::Stages, Output::Static) => archs.pop_first().map(SourcePass::DeviceAndHost),
            (Route::Stages, _) => None,
        };
        first
            .into_iter()
            .chain(archs.into_iter().map(SourcePass::Device))
            .map(Step::Compile)
            .collect()
    }

    /// Takes in what a step made, and gives the step that can follow.
    pub(super) fn advance(&mut self, step: Step, product: Product) -> Option<Step> {
        self.diagnostics.extend(Some(product.diagnostics).filter(|said| !said.is_empty()));
        self.declarations.extend(product.declarations);
        self.resources.add(product.resources);
        match (step, product.content) {
            (Step::Compile(SourcePass::Whole) | Step::DeviceLink(_), Some(artifact)) => {
                self.artifact = Some(artifact.clone());
                if self.call.is_from_manifest() && !self.call.is_host_code() {
                    Some(Step::Dump(artifact))
                } else {
                    self.end_unread()
                }
            }
            (
                Step::Compile(SourcePass::Device(arch) | SourcePass::DeviceAndHost(arch)),
                Some(ptx),
            ) => {
                self.host_object = product.host_object.or(self.host_object.take());
                self.host_interfaces.insert(product.host_interface);
                self.images.insert(Image::ptx(arch), ptx.clone());
                let has_sass = self.call.images.contains(&Image::sass(arch));
                match if has_sass { BarePtx::Assembled } else { self.call.bare_ptx } {
                    BarePtx::Assembled => Some(Step::Assemble(arch, ptx)),
                    BarePtx::Checked => Some(Step::Check(arch, ptx)),
                    BarePtx::Unchecked => self.finish_arch(arch),
                }
            }
            (Step::Assemble(arch, _), Some(sass)) => {
                self.images.insert(Image::sass(arch), sass);
                self.finish_arch(arch)
            }
            (Step::Check(arch, _), _) => self.finish_arch(arch),
            (_, packed) => {
                self.artifact = packed.or(self.artifact.take());
                self.dumped = Some(product.images);
                None
            }
        }
    }

    /// Ends the call without cuobjdump.
    fn end_unread(&mut self) -> Option<Step> {
        self.dumped = Some(Vec::new());
        None
    }

    /// Gives the next step, if this arch was the last.
    fn finish_arch(&mut self, arch: Arch) -> Option<Step> {
        self.finished_archs.insert(arch);
        let wanted = &self.call.images;
        let is_last = wanted.iter().all(|image| self.finished_archs.contains(&image.arch));
        if !is_last || self.route == Route::OneCall {
            return None;
        }
        if self.call.output == Output::Ptx && !self.call.is_from_manifest() {
            return self.end_unread();
        }
        // Where archs differ in their kernels or variables, only nvcc knows whose host code to take.
        let fits_all = self.host_interfaces.len() == 1 && !self.host_interfaces.contains(&None);
        if self.call.output == Output::Static && !fits_all {
            return Some(Step::Compile(SourcePass::Whole));
        }
        let images = wanted.iter().map(|image| self.images.get(image).cloned());
        Some(Step::Pack {
            images: images.collect::<Option<_>>()?,
            host_object: self.host_object.clone(),
        })
    }

    /// The artifact, once the call has ended. Bare PTX is packed only for cuobjdump.
    pub(super) fn result(&self) -> Option<&Digest> {
        let bare_ptx =
            self.images.iter().find(|(image, _)| image.code == Code::Ptx).map(|(_, ptx)| ptx);
        self.dumped.as_ref().and(self.artifact.as_ref().or(bare_ptx))
    }

    /// The SASS of bare PTX.
    pub(super) fn trial_cubins(&self) -> impl Iterator<Item = (Arch, &Digest)> {
        let unplanned = self.images.iter().filter(|(image, _)| !self.call.images.contains(image));
        unplanned
            .filter(|(image, _)| image.code == Code::Sass)
            .map(|(image, cubin)| (image.arch, cubin))
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::{CallOrigin, flags::Flags};

    /// The last step of a static library for sm_80 and sm_90, whose passes have these stubs.
    fn last_step(stubs: [&str; 2]) -> Step {
        let call = NvccCall {
            name: "a".into(),
            source: "a.cu".into(),
            language: crate::Language::Cuda,
            bare_ptx: BarePtx::Checked,
            origin: CallOrigin::Manifest,
            output: Output::Static,
            images: [80, 90].map(|sm| Image::sass(Arch::plain(sm))).into(),
            flags: Flags::default(),
            keeps_declarations: false,
            parts: Vec::new(),
        };
        let mut state = CallState::new(&call, Route::Stages);
        let first = state.first_steps();
        assert_eq!(first[0], Step::Compile(SourcePass::DeviceAndHost(Arch::plain(80))));
        let mut later = Vec::new();
        for (step, stub) in first.into_iter().zip(stubs) {
            let made = || Product { content: Some(Digest::new("code")), ..Product::default() };
            let has_host = matches!(step, Step::Compile(SourcePass::DeviceAndHost(_)));
            let host_object = has_host.then(|| Digest::new("object"));
            let compiled =
                Product { host_object, host_interface: Some(Digest::new(stub)), ..made() };
            let assemble = state.advance(step, compiled).unwrap();
            later.extend(state.advance(assemble, made()));
        }
        let [last] = later.try_into().unwrap();
        last
    }

    #[test]
    fn an_object_is_put_together_only_if_every_arch_fits_its_host_code() {
        assert!(matches!(last_step(["k", "k"]), Step::Pack { host_object: Some(_), .. }));
        assert_eq!(last_step(["k", "k and table"]), Step::Compile(SourcePass::Whole));
    }
}
