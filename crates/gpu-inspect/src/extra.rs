//! Tells extra code for other GPUs from code that a GPU lacks, as far as the images show it.
//!
//! A library such as cuBLAS builds most of its sources for one list of archs, and adds sources for
//! single GPUs, among which it chooses at run time. A module that was built with too few archs by
//! mistake can look just the same, so most of this is only a possibility for the user to confirm.

use std::collections::BTreeSet;

use gpu_core::{
    arch::{Sm, Variant},
    image::Image,
};

use crate::contents::Container;

/// What a container is, if a GPU does not run it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ContainerRole {
    /// Nothing suggests that the GPU can do without it.
    Needed,
    /// It has fewer images than a container that the GPU runs.
    PossiblyExtra,
    /// It also has only `a` and `f` targets of other families, for which the code that the GPU runs
    /// has plain targets. So this source was singled out for instructions of those GPUs.
    SingledOut,
}

/// The containers of one binary that a GPU runs.
pub(crate) struct CommonCode {
    gpu: Sm,
    most_images: usize,
    images: BTreeSet<Image>,
}

impl CommonCode {
    pub(crate) fn new<'a>(gpu: Sm, running: impl IntoIterator<Item = &'a Container>) -> Self {
        let mut common = Self { gpu, most_images: 0, images: BTreeSet::new() };
        for images in running.into_iter().map(Container::images) {
            common.most_images = common.most_images.max(images.len());
            common.images.extend(images);
        }
        common
    }

    /// The role of another container of that binary.
    pub(crate) fn role_of(&self, container: &Container) -> ContainerRole {
        let images = container.images();
        let is_decoded = container.entries.iter().all(|entry| entry.image().is_some());
        let is_singled_out = |Image { arch, .. }: &Image| {
            arch.variant != Variant::Plain
                && arch.sm.major() != self.gpu.major()
                && self.images.contains(&Image::sass(arch.sm.into()))
        };
        if !is_decoded || images.len() >= self.most_images {
            ContainerRole::Needed
        } else if images.iter().all(is_singled_out) {
            ContainerRole::SingledOut
        } else {
            ContainerRole::PossiblyExtra
        }
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::{image::Shipped, version::Version};

    use super::{ContainerRole::*, *};
    use crate::contents::{Compression, ContainerEntry};

    fn container(archs: &str) -> Container {
        let entry = |arch: &str| match arch.parse() {
            Ok(arch) => ContainerEntry::Image {
                shipped: Shipped::by(Version::new(12, 9), Image::sass(arch)),
                isa: None,
                compression: Compression::None,
                suffix_hidden: false,
            },
            Err(_) => ContainerEntry::LtoIr,
        };
        let entries = archs.split(' ').map(entry).collect();
        Container { bytes: 0..0, has_kernels: true, relocatable: false, entries }
    }

    fn role(gpu: u32, running: &str, other: &str) -> ContainerRole {
        CommonCode::new(Sm(gpu), [&container(running)]).role_of(&container(other))
    }

    #[test]
    fn only_a_container_with_fewer_images_can_be_extra() {
        assert_eq!(role(90, "80 90", "80"), PossiblyExtra);
        assert_eq!(role(90, "80 90", "75 80"), Needed);
        assert_eq!(role(90, "90", "80"), Needed);
        assert_eq!(role(90, "80 90", "undecoded"), Needed);
        assert_eq!(CommonCode::new(Sm(90), []).role_of(&container("80")), Needed);
    }

    #[test]
    fn a_suffix_singles_a_source_out_only_beside_the_plain_target_of_another_family() {
        assert_eq!(role(80, "80 90 100", "90a 100f"), SingledOut);
        assert_eq!(role(80, "80 90 100", "90a 100"), PossiblyExtra);
        assert_eq!(role(80, "80 90a 100", "90a"), PossiblyExtra);
        assert_eq!(role(103, "80 90 100", "100a"), PossiblyExtra);
    }
}
