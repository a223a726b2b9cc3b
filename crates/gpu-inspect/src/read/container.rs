//! Makes a container out of images, by looking at the start of each.

use std::ops::Range;

use gpu_core::{
    arch::Arch,
    image::{Code, Image, Shipped},
    version::Version,
};

use super::{cubin, fault::Fault, limits::Budget, payload::Payload, ptx};
use crate::{Compression, Container, Entry};

/// An image with no function takes 1 to 3 KiB. One above this size is taken to have kernels.
const SMALL: usize = 64 << 10;
/// The first driver that reads the compression that came with `--compress-mode`.
const FIRST_WITH_ZSTD: Version = Version::new(12, 4);
/// The first GPU with a target that has a suffix.
const FIRST_WITH_SUFFIX: u32 = 90;

pub(super) struct Builder {
    container: Container,
}

impl Builder {
    pub(super) fn new(bytes: Range<u64>) -> Self {
        let container =
            Container { bytes, has_kernels: false, relocatable: false, entries: Vec::new() };
        Self { container }
    }

    /// `listed` is the arch that a fatbin gives for it, which alone has the suffix.
    pub(super) fn cubin(
        &mut self,
        payload: Payload<'_>,
        listed: Option<Arch>,
        budget: &mut Budget,
    ) -> Result<(), Fault> {
        let cubin::Facts { sm, toolkit, relocatable } = cubin::read(payload, budget)?;
        let Some((arch, toolkit)) = listed.or(sm.map(Arch::from)).zip(toolkit) else {
            self.undecoded(Entry::Unknown);
            return Ok(());
        };
        self.container.relocatable |= relocatable;
        let suffix_hidden = listed.is_none() && arch.sm.0 >= FIRST_WITH_SUFFIX;
        self.image(payload, Shipped::by(toolkit, Image::sass(arch)), None, suffix_hidden)
    }

    /// A fatbin only repeats the arch that its maker was told, so the text itself is believed.
    pub(super) fn ptx(&mut self, payload: Payload<'_>) -> Result<(), Fault> {
        let ptx::Header { isa, arch } = ptx::header(&payload.head(ptx::HEAD)?)
            .ok_or_else(|| Fault::damaged("an image of PTX has no `.version` and `.target`"))?;
        let shipped = Shipped { image: Image::ptx(arch), driver: Version::first_with_isa(isa) };
        self.image(payload, shipped, Some(isa), false)
    }

    pub(super) fn undecoded(&mut self, entry: Entry) {
        self.container.has_kernels = true;
        self.container.entries.push(entry);
    }

    pub(super) fn finish(self) -> Container {
        self.container
    }

    fn image(
        &mut self,
        payload: Payload<'_>,
        mut shipped: Shipped,
        isa: Option<Version>,
        suffix_hidden: bool,
    ) -> Result<(), Fault> {
        let compression = payload.compression;
        if compression == Compression::Zstd {
            shipped.driver = shipped.driver.max(FIRST_WITH_ZSTD);
        }
        self.container.entries.push(Entry::Image { shipped, isa, compression, suffix_hidden });
        if !self.container.has_kernels {
            self.container.has_kernels = has_kernels(payload, shipped.image.code)?;
        }
        Ok(())
    }
}

/// A device function counts too, since another object's kernel may be linked against it.
fn has_kernels(payload: Payload<'_>, code: Code) -> Result<bool, Fault> {
    match code {
        _ if payload.size > SMALL as u64 => Ok(true),
        Code::Sass => cubin::defines_function(&payload.head(SMALL)?),
        Code::Ptx => Ok(ptx::defines_function(&payload.head(SMALL)?)),
    }
}
