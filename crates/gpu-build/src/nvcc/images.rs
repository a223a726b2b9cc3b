//! The calls that come after compiling: assembling, packing, device linking, and reading the result.

use std::sync::PoisonError;

use gpu_core::{
    Error, Result,
    arch::Arch,
    config::Output,
    dump::{self, DumpedImage},
    image::{Code, Image},
};
use gpu_host::scratch::Scratch;

use super::programs::{Nvcc, PRODUCT, ProgramOutput, cannot_start, gencodes};
use crate::plan::modules::PlannedModule;

impl Nvcc<'_> {
    pub(crate) fn assemble(
        &self,
        module: &PlannedModule,
        arch: Arch,
        ptx: &[u8],
    ) -> Result<ProgramOutput> {
        let folder = self.scratch.child()?;
        let input = folder.file(&format!("{}.ptx", Image::ptx(arch)));
        fs_err::write(&input, ptx)?;
        let mut command = self.nvcc(module, &folder);
        command.args(gencodes(&[Image::sass(arch)])).arg("-cubin").arg(input);
        self.make(command, module, &folder)
    }

    /// Packs the module's images, which come in its own order, into a fatbin.
    pub(crate) fn pack(&self, module: &PlannedModule, images: &[Vec<u8>]) -> Result<Vec<u8>> {
        let folder = self.scratch.child()?;
        let mut arguments = self.packing(module, &folder)?;
        for (image, content) in module.images.iter().zip(images) {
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
        let fatbin = folder.file(PRODUCT);
        let mut command = self.program("fatbinary", &folder);
        command.arg(format!("--create={}", fatbin.display())).args(arguments);
        self.run(command, module, &folder)?;
        Ok(fs_err::read(fatbin)?)
    }

    /// Asks nvcc how it would call fatbinary, which records some flags for the JIT compiler.
    fn packing(&self, module: &PlannedModule, folder: &Scratch) -> Result<Vec<String>> {
        let key = [module.flags.nvcc.clone(), gencodes(&module.images)].concat();
        let mut known = self.packings.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(arguments) = known.get(&key) {
            return Ok(arguments.clone());
        }
        let mut command = self.nvcc(module, folder);
        command
            .args(gencodes(&module.images))
            .args(["--dryrun", "-fatbin"])
            .arg(folder.file("any.cu"));
        let steps = self.run(command, module, folder)?;
        let call = steps.lines().find_map(|line| line.strip_prefix("#$ fatbinary "));
        let mut arguments = call.and_then(shlex::split).unwrap_or_default();
        arguments
            .retain(|word| !word.starts_with("--create") && !word.starts_with("--embedded-fatbin"));
        known.insert(key, arguments.clone());
        Ok(arguments)
    }

    /// Links the device code of the module's parts, which come in its own order, into its artifact.
    pub(crate) fn device_link(
        &self,
        module: &PlannedModule,
        parts: &[Vec<u8>],
    ) -> Result<ProgramOutput> {
        let folder = self.scratch.child()?;
        let ending = if module.output == Output::Static { "o" } else { "fatbin" };
        let mut files = Vec::new();
        for (index, (part, content)) in module.parts.iter().zip(parts).enumerate() {
            // The linker's errors name this file.
            let name = part.name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            files.push(folder.file(&format!("{name}-{index}.{ending}")));
            fs_err::write(&files[index], content)?;
        }
        let mut link = self.nvcc(module, &folder);
        link.args(gencodes(&module.images)).arg("-dlink").args(&files);
        if module.output != Output::Static {
            link.arg("-fatbin");
            return self.make(link, module, &folder);
        }

        // The host code and the linked device code become one object, like any other module's.
        let device_code = folder.file("device-code.o");
        link.args(["-Xcompiler=-fPIC", "-o"]).arg(&device_code);
        let diagnostics = self.run(link, module, &folder)?;
        let mut merge = self.command(&self.host_compiler, &folder);
        merge.args(["-r", "-nostdlib"]).args(files).arg(device_code);
        Ok(ProgramOutput { diagnostics, ..self.make(merge, module, &folder)? })
    }

    /// What cuobjdump finds in a fatbin or an object.
    pub(crate) fn dump(&self, module: &PlannedModule, artifact: &[u8]) -> Result<Vec<DumpedImage>> {
        let folder = self.scratch.child()?;
        let file = folder.file(if module.output == Output::Static { "a.o" } else { "a.fatbin" });
        fs_err::write(&file, artifact)?;
        let mut command = self.program("cuobjdump", &folder);
        command.args(dump::ARGUMENTS).arg(file);
        let output = command.output().map_err(|error| cannot_start(&command, &error))?;
        if !output.status.success() {
            return Err(Error::check(format!(
                "cuobjdump cannot read what {} became",
                module.source
            ))
            .note(String::from_utf8_lossy(&output.stderr))
            .hint("look for a flag, or a wrapper around nvcc, that changes the output"));
        }
        Ok(dump::parse(&String::from_utf8_lossy(&output.stdout)))
    }
}
