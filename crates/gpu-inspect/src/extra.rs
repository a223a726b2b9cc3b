//! Tells code that may be extra, for other GPUs, from code that a GPU lacks.
//!
//! A library such as cuBLAS builds most of its sources for one list of archs, and adds sources for
//! single GPUs, among which it chooses at run time. A module that was built with too few archs by
//! mistake looks just the same, so this is only a possibility for the user to confirm.

use crate::contents::Container;

/// Whether a container that a GPU does not run has fewer images than one of its binary that it does.
pub(crate) fn may_be_extra(container: &Container, most_running_images: usize) -> bool {
    let is_decoded = container.entries.iter().all(|entry| entry.image().is_some());
    is_decoded && container.images().len() < most_running_images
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

    #[test]
    fn only_a_container_with_fewer_images_can_be_extra() {
        assert!(may_be_extra(&container("80"), 2));
        assert!(!may_be_extra(&container("75 80"), 2));
        assert!(!may_be_extra(&container("undecoded"), 2));
        assert!(!may_be_extra(&container("80"), 0));
    }
}
