//! One kernel's SASS or PTX, with its source lines where the code has their numbers.

use std::{collections::BTreeMap, path::Path};

use gpu_core::{
    Error, Result,
    built::BuiltModule,
    image::{Code, Image},
};
use gpu_host::{cmd, command::Cmd, environment::Environment, files::near};
use gpu_nvcc::images::{ImageFiles, with_toolkit_hint};
use serde::Serialize;

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct CodeListing {
    pub(crate) image: String,
    pub(crate) has_source_lines: bool,
    pub(crate) text: String,
}

#[derive(Debug, PartialEq, Eq)]
enum ListingLine<'a> {
    Code(&'a str),
    /// What follows comes from this file and line.
    Source(&'a str, usize),
}

/// One for each image of this kind that has the kernel.
pub(crate) fn read(
    module: &BuiltModule,
    symbol: &str,
    code: Code,
    environment: &Environment,
) -> Result<Vec<CodeListing>> {
    let assembled = module.resources.iter().filter(|kernel| kernel.symbol == symbol);
    let images = assembled.map(|kernel| Image { arch: kernel.arch, code });
    let is_there =
        |image: &Image| code == Code::Sass || module.held.iter().any(|held| held.image == *image);
    let images = Vec::from_iter(images.filter(is_there));
    if images.is_empty() {
        return Err(Error::input(format!("`{}` holds no PTX of that kernel", module.name))
            .hint("pass a target with PTX, such as `--arch 80+PTX`; with `rdc` there is none"));
    }
    let files = ImageFiles::extract(module, code, environment)?;
    let mut listings = Vec::new();
    for image in images {
        let file = files.file(image)?;
        let whole = match code {
            Code::Sass => {
                let bin = environment.bin();
                let mut nvdisasm = cmd!("{bin}/nvdisasm --print-code --print-line-info {file}")?;
                nvdisasm.read().map_err(with_toolkit_hint)?
            }
            Code::Ptx => String::from_utf8_lossy(&fs_err::read(file)?).into_owned(),
        };
        let lines =
            if code == Code::Sass { sass_lines(&whole, symbol) } else { ptx_lines(&whole, symbol) };
        listings.push(CodeListing {
            image: image.to_string(),
            has_source_lines: lines.iter().any(|line| matches!(line, ListingLine::Source(..))),
            text: with_sources(&lines),
        });
    }
    Ok(listings)
}

/// A kernel's PTX, without line numbers.
pub(super) fn ptx_code(whole: &str, symbol: &str) -> String {
    let code = ptx_lines(whole, symbol).into_iter().filter_map(|line| match line {
        ListingLine::Code(code) => Some(code),
        ListingLine::Source(..) => None,
    });
    gpu_core::join(code, "\n")
}

fn sass_lines<'a>(whole: &'a str, symbol: &str) -> Vec<ListingLine<'a>> {
    let start = format!(".text.{symbol}:");
    let section = whole.lines().skip_while(|line| *line != start).skip(1);
    let section = section.take_while(|line| !line.starts_with("//-----"));
    let read = |line: &'a str| match line.trim().strip_prefix("//## File \"") {
        Some(place) => {
            let (file, rest) = place.split_once("\", line ")?;
            Some(ListingLine::Source(file, rest.split(' ').next()?.parse().ok()?))
        }
        // Instructions start with their address, and labels end with a colon.
        None => (line.trim_start().starts_with("/*") || line.ends_with(':'))
            .then_some(ListingLine::Code(line)),
    };
    section.filter_map(read).collect()
}

fn ptx_lines<'a>(whole: &'a str, symbol: &str) -> Vec<ListingLine<'a>> {
    let files = whole.lines().filter_map(|line| {
        let (number, name) = line.trim().strip_prefix(".file")?.split_once('"')?;
        Some((number.trim(), name.rsplit_once('"')?.0))
    });
    let files = BTreeMap::from_iter(files);
    let start = format!(".entry {symbol}(");
    let (mut lines, mut depth) = (Vec::new(), 0);
    for line in whole.lines().skip_while(|line| !line.contains(&start)) {
        match Vec::from_iter(line.split_whitespace())[..] {
            [] => {}
            [".loc", file, number, ..] => {
                let place = files.get(file).zip(number.parse().ok().filter(|number| *number > 0));
                lines.extend(place.map(|(file, number)| ListingLine::Source(file, number)));
            }
            _ => lines.push(ListingLine::Code(line)),
        }
        let code = line.split("//").next().unwrap_or_default();
        depth += code.matches('{').count() as isize - code.matches('}').count() as isize;
        if depth == 0 && code.contains('}') {
            break;
        }
    }
    lines
}

fn with_sources(lines: &[ListingLine<'_>]) -> String {
    let (mut text, mut sources, mut last) = (String::new(), BTreeMap::new(), None);
    for line in lines {
        match *line {
            ListingLine::Code(code) => text += &format!("{}\n", code.trim_end()),
            ListingLine::Source(file, number)
                if last.replace((file, number)) != Some((file, number)) =>
            {
                let read = || {
                    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned()
                };
                let source = sources.entry(file).or_insert_with(read);
                let quoted =
                    source.lines().nth(number.saturating_sub(1)).unwrap_or_default().trim();
                let path = near(Path::new(file));
                // NVIDIA's headers have long paths, and their names are enough.
                let name = path.file_name().filter(|_| path.is_absolute()).map_or(path, Path::new);
                text += &format!("// {}:{number}  {quoted}\n", name.display());
            }
            ListingLine::Source(..) => {}
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::{ListingLine::*, *};

    #[test]
    fn only_the_one_kernels_sass_is_taken() {
        let whole = ".text.ab:\n /*0000*/ NOP ;\n//------ .text.a\n\t.align 128\na:\n.text.a:\n\
            \t//## File \"/s/a.cu\", line 9 inlined at \"/s/b.cu\", line 2\n /*0000*/ EXIT ;\n.L_x_0:\n\t.size 4\n\
            //------ .text.b\n /*0000*/ BRA ;";
        assert_eq!(
            sass_lines(whole, "a"),
            [Source("/s/a.cu", 9), Code(" /*0000*/ EXIT ;"), Code(".L_x_0:")]
        );
    }

    #[test]
    fn a_kernels_ptx_ends_at_its_own_brace() {
        let whole = ".entry ab()\n{\n}\n.visible .entry a()\n{\n.loc 1 9 0\n{ asm\n}\nmov {%r1, %r2};\n}\n.entry b()\n\t.file\t1 \"/s/a.cu\"";
        let lines = ptx_lines(whole, "a");
        assert_eq!((lines.len(), &lines[2]), (7, &Source("/s/a.cu", 9)));
    }
}
