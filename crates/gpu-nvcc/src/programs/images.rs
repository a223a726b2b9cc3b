//! The calls that come after compiling: assembling, packing, device linking, and reading the result.

use std::{process::Command, sync::PoisonError};

use gpu_core::{
    Error, Result,
    arch::Arch,
    config::Output,
    dump::{self, DumpedImage},
    image::{Code, Image},
    resources,
    version::Version,
};
use gpu_host::{cmd, scratch::Scratch};

use super::nvcc::{Nvcc, PRODUCT, ProgramOutput, capture, gencodes};
use crate::{NvccCall, binutils};

/// More gain little, and this many keeps the number to one digit.
pub(crate) const MOST_THREADS: usize = 8;

/// ptxas is done with less PTX in about a second.
const LONG_PTX: usize = 512 << 10;

/// The oldest release whose ptxas has been shown to make the same code on any number of threads.
const SPLIT_RELEASE: Version = Version::new(12, 9);

impl Nvcc<'_> {
    /// How many threads ptxas can use on PTX of this size.
    pub(crate) fn most_assembler_threads(&self, call: &NvccCall, ptx_size: usize) -> usize {
        let may_split = self.release >= SPLIT_RELEASE && !call.flags.sets_threads();
        if may_split && ptx_size >= LONG_PTX { MOST_THREADS } else { 1 }
    }

    /// The result is the same for any number of threads.
    pub(crate) fn assemble(
        &self,
        call: &NvccCall,
        arch: Arch,
        ptx: &[u8],
        threads: usize,
    ) -> Result<ProgramOutput> {
        let folder = self.scratch.child()?;
        let mut command = self.on_ptx(call, arch, ptx, &folder)?;
        command.arg(resources::REPORT_FLAG);
        if self.most_assembler_threads(call, ptx.len()) > 1 {
            command.arg(format!("-Xptxas=--split-compile={threads}"));
        }
        let mut made = self.make(command, call, &folder)?;
        forget_threads(&mut made.product, threads);
        made.alloca_callers.add_from(&String::from_utf8_lossy(ptx));
        Ok(made)
    }

    /// Gives what ptxas says of this PTX.
    pub(crate) fn check(&self, call: &NvccCall, arch: Arch, ptx: &[u8]) -> Result<String> {
        let folder = self.scratch.child()?;
        let mut command = self.on_ptx(call, arch, ptx, &folder)?;
        // ptxas takes only one level, and a fast compile sets it too.
        let sets_level = |flag: &String| {
            flag.contains("ptxas") && (flag.contains("-O") || flag.contains("opt-level"))
        };
        let is_quick =
            self.is_quick || ["Ofc", "Ofast-compile"].iter().any(|it| call.flags.has(it));
        if !is_quick && !call.flags.nvcc.iter().any(sets_level) {
            command.arg("-Xptxas=-O0");
        }
        Ok(self.make(command, call, &folder)?.diagnostics)
    }

    fn on_ptx(&self, call: &NvccCall, arch: Arch, ptx: &[u8], folder: &Scratch) -> Result<Command> {
        let input = folder.file(&format!("{}.ptx", Image::ptx(arch)));
        fs_err::write(&input, ptx)?;
        let mut command = self.nvcc(call, folder)?;
        command.args(gencodes(&[Image::sass(arch)])).arg("-cubin").arg(input);
        Ok(command)
    }

    /// Packs the call's images, which come in its own order, into a fatbin.
    pub(crate) fn pack(&self, call: &NvccCall, images: &[Vec<u8>]) -> Result<Vec<u8>> {
        let folder = self.scratch.child()?;
        let mut arguments = self.packing(call, &folder)?;
        for (image, content) in call.images.iter().zip(images) {
            let (kind, ending) = match image.code {
                Code::Sass => ("elf", "cubin"),
                Code::Ptx => ("ptx", "ptx"),
            };
            let file = folder.file(&format!("{image}.{ending}"));
            fs_err::write(&file, content)?;
            let start = format!("--image3=kind={kind},sm={},file=", image.arch.bare());
            let own = format!("{start}{}", file.display());
            match arguments.iter_mut().find(|argument| argument.starts_with(&start)) {
                Some(argument) => *argument = own,
                None => arguments.push(own),
            }
        }
        // With line info, a fatbin names its source.
        if let Some(name) = arguments.iter_mut().find(|argument| argument.starts_with("--ident=")) {
            *name = format!("--ident={}", call.source);
        }
        let fatbin = folder.file(PRODUCT);
        let mut command = self.program("fatbinary", &folder)?;
        command.arg(format!("--create={}", fatbin.display())).args(arguments);
        self.run(command, call, &folder)?;
        Ok(fs_err::read(fatbin)?)
    }

    /// The object with this fatbin in place of the one that it was compiled with.
    pub(crate) fn embed(&self, object: &[u8], fatbin: &[u8]) -> Result<Vec<u8>> {
        let folder = self.scratch.child()?;
        fs_err::write(folder.file("host.o"), object)?;
        fs_err::write(folder.file("a.fatbin"), fatbin)?;
        let objcopy = cmd!("objcopy --update-section .nv_fatbin=a.fatbin host.o {PRODUCT}")?;
        binutils::run(objcopy, folder.path())?;
        Ok(fs_err::read(folder.file(PRODUCT))?)
    }

    /// Asks nvcc how it would call fatbinary, which records some flags for the JIT compiler.
    fn packing(&self, call: &NvccCall, folder: &Scratch) -> Result<Vec<String>> {
        let key = [call.flags.nvcc.clone(), gencodes(&call.images)].concat();
        let mut known = self.packings.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(arguments) = known.get(&key) {
            return Ok(arguments.clone());
        }
        let mut command = self.nvcc(call, folder)?;
        command
            .args(gencodes(&call.images))
            .args(["--dryrun", "-fatbin"])
            .arg(folder.file("any.cu"));
        let steps = self.run(command, call, folder)?;
        let line = steps.lines().find_map(|line| line.strip_prefix("#$ fatbinary "));
        let mut arguments = line.and_then(shlex::split).unwrap_or_default();
        arguments
            .retain(|word| !word.starts_with("--create") && !word.starts_with("--embedded-fatbin"));
        known.insert(key, arguments.clone());
        Ok(arguments)
    }

    /// Links the device code of the call's parts, which come in its own order, into its artifact.
    pub(crate) fn device_link(&self, call: &NvccCall, parts: &[Vec<u8>]) -> Result<ProgramOutput> {
        let folder = self.scratch.child()?;
        let ending = if call.output == Output::Static { "o" } else { "fatbin" };
        let mut files = Vec::new();
        for (index, (part, content)) in call.parts.iter().zip(parts).enumerate() {
            // The linker's errors name this file.
            let name = part.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            files.push(folder.file(&format!("{name}-{index}.{ending}")));
            fs_err::write(&files[index], content)?;
        }
        let mut link = self.nvcc(call, &folder)?;
        link.args(gencodes(&call.images)).args([resources::REPORT_FLAG, "-dlink"]).args(&files);
        if call.output != Output::Static {
            link.arg("-fatbin");
            return self.make(link, call, &folder);
        }

        // The host code and the linked device code become one object, like any other call's.
        let device_code = folder.file("device-code.o");
        link.args(["-Xcompiler=-fPIC", "-o"]).arg(&device_code);
        let diagnostics = self.run(link, call, &folder)?;
        let mut merge = self.command(&self.host_compiler, &folder)?;
        merge.args(["-r", "-nostdlib"]).args(files).arg(device_code);
        Ok(ProgramOutput { diagnostics, ..self.make(merge, call, &folder)? })
    }

    /// What cuobjdump finds in a fatbin or an object.
    pub(crate) fn dump(&self, call: &NvccCall, artifact: &[u8]) -> Result<Vec<DumpedImage>> {
        let folder = self.scratch.child()?;
        let file = folder.file(if call.output == Output::Static { "a.o" } else { "a.fatbin" });
        fs_err::write(&file, artifact)?;
        let mut command = self.program("cuobjdump", &folder)?;
        let output = capture(command.args(dump::ARGUMENTS).arg(file))?;
        if !output.status.success() {
            return Err(Error::check(format!(
                "cuobjdump cannot read the code that was compiled from {}",
                call.source
            ))
            .note(output.stderr)
            .hint("look for a flag, or a wrapper around nvcc, that changes the output"));
        }
        Ok(dump::parse(&output.stdout))
    }
}

/// Newer cubins have a note with ptxas's options. With one thread in it, the bytes do not depend
/// on how many cores happened to be idle.
fn forget_threads(cubin: &mut [u8], threads: usize) {
    let option = format!("-split-compile {threads} ");
    if threads > 1
        && let Some(at) = cubin.windows(option.len()).position(|bytes| bytes == option.as_bytes())
    {
        cubin[at + option.len() - 2] = b'1';
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_note_of_a_cubin_always_has_one_thread() {
        let mut cubin = *b"\0-v  -arch sm_80 -split-compile 8 \0";
        forget_threads(&mut cubin, MOST_THREADS);
        assert_eq!(&cubin, b"\0-v  -arch sm_80 -split-compile 1 \0");
    }
}
