//! Has the host compiler describe an object's functions, and takes that out of the object again.

use gpu_core::{Error, Result};
use gpu_host::cmd;

use super::nvcc::{Nvcc, PRODUCT, ProgramOutput};
use crate::{NvccCall, binutils, declarations::functions};

impl Nvcc<'_> {
    /// Debug information changes no code. Newer assemblers would compress it.
    pub(super) fn debug_info_option(&self, call: &NvccCall) -> Option<&'static str> {
        let is_cheapest = self.is_gcc && !call.flags.asks_for_host_debug_info();
        let option = match is_cheapest {
            // Where the variables are takes most of the time, and the folder would be in the text.
            true => "-Xcompiler=-g,-gz=none,-fno-var-tracking,-fno-working-directory",
            false => "-Xcompiler=-g,-gz=none",
        };
        call.keeps_function_declarations().then_some(option)
    }

    /// For the output of a call with [`Self::debug_info_option`].
    pub(super) fn with_functions(
        &self,
        mut made: ProgramOutput,
        call: &NvccCall,
    ) -> Result<ProgramOutput> {
        let object = made.host_object.as_mut().unwrap_or(&mut made.product);
        made.declarations = Some(functions::excerpt(object).map_err(|error| {
            Error::check(format!("the object of {} cannot be read: {error}", call.source))
                .hint("look for a flag, or a wrapper around nvcc, that changes the output")
        })?);
        if !call.flags.asks_for_host_debug_info() {
            let folder = self.scratch.child()?;
            fs_err::write(folder.file(PRODUCT), &object)?;
            binutils::run(
                cmd!("objcopy --strip-debug --keep-file-symbols {PRODUCT}")?,
                folder.path(),
            )?;
            *object = fs_err::read(folder.file(PRODUCT))?;
        }
        Ok(made)
    }
}
