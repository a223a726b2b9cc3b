//! Tells code that may be extra, for other GPUs, from code that a GPU lacks.
//!
//! A library such as cuBLAS builds most of its sources for one list of archs, and adds sources for
//! single GPUs, among which it chooses at run time. A module that was built with too few archs by
//! mistake looks just the same, so outside NVIDIA's libraries the user has to confirm it.

use gpu_core::image::Code;

use crate::contents::Container;

/// How many archs a container was built for. All of its PTX counts as one, since some sources have
/// PTX beside each SASS image and others only beside the last.
pub(crate) fn breadth(container: &Container) -> usize {
    let images = container.images();
    let sass = images.iter().filter(|image| image.code == Code::Sass).count();
    sass + usize::from(sass < images.len())
}

/// `widest` is the greatest breadth among the containers of the same binary that the GPU runs.
pub(crate) fn may_be_extra(container: &Container, widest: usize) -> bool {
    let is_decoded = container.entries.iter().all(|entry| entry.image().is_some());
    // A program that keeps images as data often has one for each GPU.
    let is_alternative = container.embedded && widest > 0;
    is_decoded && (is_alternative || breadth(container) < widest)
}

#[cfg(test)]
mod tests {
    use gpu_core::{
        image::{Image, Shipped},
        version::Version,
    };

    use super::*;
    use crate::contents::{Compression, ContainerEntry};

    fn container(archs: &str) -> Container {
        let entry = |arch: &str| match arch.parse() {
            Ok(arch) => ContainerEntry::Image {
                shipped: Shipped::new(Version::new(12, 9), Image::sass(arch)),
                isa: None,
                compression: Compression::None,
                suffix_hidden: false,
            },
            Err(_) => ContainerEntry::LtoIr,
        };
        let entries = archs.split(' ').map(entry).collect();
        Container { entries, has_kernels: true, ..Container::default() }
    }

    #[test]
    fn only_a_container_for_fewer_archs_can_be_extra() {
        assert!(may_be_extra(&container("80"), 2));
        assert!(!may_be_extra(&container("75 80"), 2));
        assert!(!may_be_extra(&container("undecoded"), 2));
        assert!(!may_be_extra(&container("80"), 0));
    }
}
