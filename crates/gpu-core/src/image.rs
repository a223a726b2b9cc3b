//! The one model of which image runs on which GPU and driver.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    arch::{Arch, Sm, Variant},
    join,
    version::Version,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Code {
    /// Machine code.
    Sass,
    /// What the driver compiles at load time.
    Ptx,
}

/// One piece of device code in an artifact.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Image {
    pub arch: Arch,
    pub code: Code,
}

impl Image {
    pub fn sass(arch: Arch) -> Self {
        Self { arch, code: Code::Sass }
    }

    pub fn ptx(arch: Arch) -> Self {
        Self { arch, code: Code::Ptx }
    }

    /// Whether the GPU can use this image, given a driver that is new enough.
    pub fn suits(self, gpu: Sm) -> bool {
        let own = self.arch.sm;
        match (self.code, self.arch.variant) {
            (Code::Sass, Variant::Specific) => own == gpu,
            (Code::Sass, _) => {
                own == gpu || in_family(own, gpu) && !own.is_tegra() && !gpu.is_tegra()
            }
            (Code::Ptx, Variant::Specific) => own.current_name() == gpu.current_name(),
            (Code::Ptx, Variant::Family) => in_family(own.current_name(), gpu.current_name()),
            (Code::Ptx, Variant::Plain) => own <= gpu,
        }
    }
}

fn in_family(first: Sm, gpu: Sm) -> bool {
    first.major() == gpu.major() && first <= gpu
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = match self.code {
            Code::Sass => "sm",
            Code::Ptx => "compute",
        };
        write!(f, "{prefix}_{}", self.arch.bare())
    }
}

/// `SASS sm_80 sm_90, PTX compute_90`.
pub fn describe(images: impl IntoIterator<Item = Image>) -> String {
    let (sass, ptx): (Vec<_>, Vec<_>) =
        images.into_iter().partition(|image| image.code == Code::Sass);
    let part = |name, images: Vec<Image>| match images.as_slice() {
        [] => format!("no {name}"),
        _ => format!("{name} {}", join(images, " ")),
    };
    format!("{}, {}", part("SASS", sass), part("PTX", ptx))
}

/// An image, with the oldest driver that accepts it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shipped {
    #[serde(flatten)]
    pub image: Image,
    pub driver: Version,
}

impl Shipped {
    /// The image as `toolkit` makes it: SASS runs on any driver of its major, PTX does not.
    pub fn new(toolkit: Version, image: Image) -> Self {
        let driver = match image.code {
            Code::Sass => toolkit.first_of_major(),
            Code::Ptx => Version::first_with_isa(toolkit.ptx_isa()),
        };
        Self { image, driver }
    }
}

/// What a driver makes of a set of images on one GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// It uses this image: SASS as it is, or PTX through the JIT compiler.
    Runs(Shipped),
    /// This image suits the GPU, and needs a newer driver.
    DriverTooOld(Shipped),
    /// No image suits the GPU.
    Nothing,
}

/// Picks as the driver does: SASS before PTX, then the newest arch.
/// With no `driver`, takes it to be new enough.
pub fn fit(images: impl IntoIterator<Item = Shipped>, gpu: Sm, driver: Option<Version>) -> Fit {
    let (usable, too_new): (Vec<_>, Vec<_>) = images
        .into_iter()
        .filter(|shipped| shipped.image.suits(gpu))
        .partition(|shipped| driver.is_none_or(|driver| shipped.driver <= driver));
    let best = usable
        .into_iter()
        .max_by_key(|Shipped { image, .. }| (image.code == Code::Sass, image.arch));
    let nearest = too_new.into_iter().min_by_key(|shipped| shipped.driver);
    best.map(Fit::Runs).or(nearest.map(Fit::DriverTooOld)).unwrap_or(Fit::Nothing)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPUS: [u32; 13] = [75, 80, 86, 87, 88, 89, 90, 100, 103, 107, 110, 120, 121];

    fn gpus_for(image: Image) -> Vec<u32> {
        GPUS.into_iter().filter(|gpu| image.suits(Sm(*gpu))).collect()
    }

    fn arch(text: &str) -> Arch {
        text.parse().unwrap()
    }

    #[test]
    fn sass_stays_in_its_major_and_off_tegra() {
        assert_eq!(gpus_for(Image::sass(arch("80"))), [80, 86, 89]);
        assert_eq!(gpus_for(Image::sass(arch("87"))), [87]);
        assert_eq!(gpus_for(Image::sass(arch("100f"))), [100, 103, 107]);
        assert_eq!(gpus_for(Image::sass(arch("100a"))), [100]);
    }

    #[test]
    fn ptx_with_a_suffix_does_not_reach_later_gpus() {
        assert_eq!(gpus_for(Image::ptx(arch("110"))), [110, 120, 121]);
        assert_eq!(gpus_for(Image::ptx(arch("103f"))), [103, 107]);
        assert_eq!(gpus_for(Image::ptx(arch("90a"))), [90]);
        assert_eq!(gpus_for(Image::ptx(arch("101a"))), [110]);
    }

    #[test]
    fn an_older_driver_of_the_major_runs_sass_but_not_ptx() {
        let ship = |image| Shipped::new(Version::new(12, 9), image);
        let [sass, ptx] = [Image::sass(arch("86")), Image::ptx(arch("86"))].map(ship);
        let on = |gpu, minor| fit([sass, ptx], Sm(gpu), Some(Version::new(12, minor)));
        assert_eq!(on(89, 2), Fit::Runs(sass));
        assert_eq!(on(89, 9), Fit::Runs(sass));
        assert_eq!(on(120, 8), Fit::DriverTooOld(ptx));
        assert_eq!(on(120, 9), Fit::Runs(ptx));
        assert_eq!(on(75, 9), Fit::Nothing);
    }

    #[test]
    fn cuda_13_output_needs_a_13_driver() {
        let sass = Shipped::new(Version::new(13, 1), Image::sass(arch("90")));
        assert_eq!(fit([sass], Sm(90), Some(Version::new(12, 9))), Fit::DriverTooOld(sass));
    }
}
