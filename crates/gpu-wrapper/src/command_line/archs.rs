//! The images that `-arch`, `-code` and `-gencode` ask for.

use gpu_core::{arch::Arch, image::Image};
use itertools::Itertools;

use super::{Argument, Role};

const NATIVE: &str = "native";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum NamedArchs {
    /// There is no such option, or only `native`.
    None,
    Images(Vec<Image>),
    /// Such as `all`, or SASS from the PTX of another arch.
    Other,
}

impl Argument {
    pub(crate) fn is_native_arch(&self) -> bool {
        self.role == Role::Arch && self.value == NATIVE
    }
}

impl NamedArchs {
    pub(super) fn read(arguments: &[Argument]) -> Self {
        let values = |role| {
            let named = arguments.iter().filter(move |it| it.role == role && !it.is_native_arch());
            Vec::from_iter(named.map(|argument| argument.value.as_str()))
        };
        let mut lists = Vec::from_iter(values(Role::Gencode).into_iter().map(from_gencode));
        lists.extend(match (&values(Role::Arch)[..], &values(Role::Code)[..]) {
            ([], []) => None,
            ([arch], []) => Some(from_arch_alone(arch)),
            ([arch], codes) => Some(from_pair(arch, &codes.join(","))),
            _ => Some(None),
        });
        match lists.into_iter().collect::<Option<Vec<_>>>() {
            Some(lists) if lists.is_empty() => Self::None,
            Some(lists) => Self::Images(lists.into_iter().flatten().unique().collect()),
            None => Self::Other,
        }
    }
}

/// From `arch=compute_80,code=[sm_80,compute_80]`.
fn from_gencode(value: &str) -> Option<Vec<Image>> {
    let (arch, codes) = value.strip_prefix("arch=")?.split_once(",code=")?;
    from_pair(arch, codes)
}

fn from_pair(arch: &str, codes: &str) -> Option<Vec<Image>> {
    let ptx = image(arch).filter(|image| *image == Image::ptx(image.arch))?;
    let codes = codes.trim_matches(['[', ']', '"']).split(',');
    codes.map(|code| image(code).filter(|image| image.arch == ptx.arch)).collect()
}

/// `sm_90a` also brings the PTX of plain 90.
fn from_arch_alone(name: &str) -> Option<Vec<Image>> {
    let named = image(name)?;
    let plain = Arch::from(named.arch.sm);
    if named == Image::ptx(named.arch) {
        return named.arch.is_plain().then(|| vec![named]);
    }
    Some([named, Image::ptx(named.arch), Image::ptx(plain)].into_iter().unique().collect())
}

fn image(name: &str) -> Option<Image> {
    let arch: Arch = name.split_once('_')?.1.parse().ok()?;
    [Image::sass(arch), Image::ptx(arch)].into_iter().find(|image| image.to_string() == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command_line::tests::parse;

    #[test]
    fn each_spelling_gives_nvccs_images() {
        for (line, expected) in [
            ("", "none"),
            ("-arch=native", "none"),
            ("-arch sm_80", "sm_80 compute_80"),
            ("-arch=compute_80", "compute_80"),
            ("-arch=sm_90a", "sm_90a compute_90a compute_90"),
            ("-arch=compute_80 -code=sm_80", "sm_80"),
            (
                "-gencode arch=compute_90,code=sm_90 -gencode=arch=compute_80,code=sm_80",
                "sm_90 sm_80",
            ),
            ("'--generate-code=arch=compute_80,code=[compute_80,sm_80]'", "compute_80 sm_80"),
            (r#"-gencode 'arch=compute_80,code="sm_80,compute_80"'"#, "sm_80 compute_80"),
            ("-gencode arch=compute_80,code=sm_86", "other"),
            ("-gencode arch=compute_80,code=lto_80", "other"),
            ("-arch=all-major", "other"),
            ("-arch=sm_8.0", "other"),
            ("-arch=sm_80 -arch=sm_90", "other"),
        ] {
            let found = match parse(line).archs {
                NamedArchs::None => "none".to_owned(),
                NamedArchs::Images(images) => gpu_core::join(images, " "),
                NamedArchs::Other => "other".to_owned(),
            };
            assert_eq!(found, expected, "{line}");
        }
    }
}
