//! Adds images to a container, by looking at the start of each.

use std::ops::Range;

use gpu_core::{
    arch::Arch,
    image::{Code, Image, Shipped},
    version::Version,
};

use super::{cubin, error::ReadError, limits::LimitCounter, payload::Payload, ptx};
use crate::contents::{Compression, Container, ContainerEntry, FIRST_WITH_ZSTD};

/// An image with no function takes 1 to 3 KiB. One above this size is taken to have kernels.
pub(super) const MAX_EMPTY_IMAGE_SIZE: usize = 64 << 10;
/// The first GPU with a target that has a suffix.
const FIRST_WITH_SUFFIX: u32 = 90;

impl Container {
    pub(super) fn empty(bytes: Range<u64>) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// `listed` is the arch in the fatbin's header. The cubin's own header has no suffix.
    pub(super) fn add_cubin(
        &mut self,
        payload: Payload<'_>,
        listed: Option<Arch>,
        limits: &mut LimitCounter,
    ) -> Result<(), ReadError> {
        let cubin::CubinHeader { sm, toolkit, relocatable } = cubin::read(payload, limits)?;
        let Some((arch, toolkit)) = listed.or(sm.map(Arch::from)).zip(toolkit) else {
            self.add_undecoded(ContainerEntry::Unknown);
            return Ok(());
        };
        self.relocatable |= relocatable;
        let compression = payload.compression;
        let shipped = as_stored(Shipped::new(toolkit, Image::sass(arch)), compression);
        let suffix_hidden = listed.is_none() && arch.sm.0 >= FIRST_WITH_SUFFIX;
        self.entries.push(ContainerEntry::Image { shipped, isa: None, compression, suffix_hidden });
        self.has_kernels = self.has_kernels || has_kernels(payload, Code::Sass)?;
        Ok(())
    }

    /// A fatbin only repeats the arch that its maker was told, so the text itself is believed.
    pub(super) fn add_ptx(&mut self, payload: Payload<'_>) -> Result<(), ReadError> {
        let ptx::PtxHeader { isa, arch } = ptx::header(&payload.head(ptx::MAX_HEADER_LEN)?)
            .ok_or_else(|| ReadError::damaged("an image of PTX has no `.version` and `.target`"))?;
        let shipped = Shipped { image: Image::ptx(arch), driver: Version::first_with_isa(isa) };
        let (isa, compression) = (Some(isa), payload.compression);
        let shipped = as_stored(shipped, compression);
        self.entries.push(ContainerEntry::Image {
            shipped,
            isa,
            compression,
            suffix_hidden: false,
        });
        self.has_kernels = self.has_kernels || has_kernels(payload, Code::Ptx)?;
        Ok(())
    }

    pub(super) fn add_undecoded(&mut self, entry: ContainerEntry) {
        self.has_kernels = true;
        self.entries.push(entry);
    }
}

/// Raises the driver that an image needs to one that can also decompress it.
fn as_stored(mut shipped: Shipped, compression: Compression) -> Shipped {
    if compression == Compression::Zstd {
        shipped.driver = shipped.driver.max(FIRST_WITH_ZSTD);
    }
    shipped
}

/// A device function counts too, since another object's kernel may be linked against it.
fn has_kernels(payload: Payload<'_>, code: Code) -> Result<bool, ReadError> {
    if payload.size > MAX_EMPTY_IMAGE_SIZE as u64 {
        return Ok(true);
    }
    let image = payload.head(MAX_EMPTY_IMAGE_SIZE)?;
    match code {
        Code::Sass => cubin::defines_function(&image),
        Code::Ptx => Ok(ptx::defines_function(&image)),
    }
}
