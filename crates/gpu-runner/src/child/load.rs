//! Loads modules on the one visible GPU and resolves their kernels. It runs in a child process.

use std::{path::PathBuf, sync::Arc};

use cudarc::{
    driver::{CudaContext, CudaModule, DriverError},
    nvrtc::Ptx,
};
use gpu_core::config::Output;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct ModuleToLoad {
    pub(crate) file: PathBuf,
    pub(crate) output: Output,
    /// Those of the image that the driver should pick.
    pub(crate) kernels: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LoadFailure {
    /// `None` if the GPU could not be opened at all.
    pub(crate) module: Option<usize>,
    pub(crate) step: String,
    pub(crate) code: Option<i32>,
}

pub(crate) fn all(modules: &[ModuleToLoad]) -> Result<(), LoadFailure> {
    let context = CudaContext::new(0).map_err(|error| failure("cannot open it", error))?;
    for (index, module) in modules.iter().enumerate() {
        one(&context, module).map_err(|failure| LoadFailure { module: Some(index), ..failure })?;
    }
    Ok(())
}

fn one(context: &Arc<CudaContext>, wanted: &ModuleToLoad) -> Result<(), LoadFailure> {
    let images = images(wanted).map_err(|error| LoadFailure {
        module: None,
        step: format!("{error:#}"),
        code: None,
    })?;
    let loaded = images.into_iter().map(|image| context.load_module(image));
    let loaded: Vec<Arc<CudaModule>> =
        loaded.collect::<Result<_, _>>().map_err(|error| failure("it does not load", error))?;
    for kernel in &wanted.kernels {
        let tries: Vec<_> = loaded.iter().map(|module| module.load_function(kernel)).collect();
        if !tries.iter().any(Result::is_ok) {
            let code = tries.into_iter().find_map(Result::err).map(|error| error.0 as i32);
            return Err(LoadFailure {
                module: None,
                step: format!("its kernel `{kernel}` does not resolve"),
                code,
            });
        }
    }
    Ok(())
}

fn images(ModuleToLoad { file, output, .. }: &ModuleToLoad) -> anyhow::Result<Vec<Ptx>> {
    let bytes = fs_err::read(file)?;
    Ok(match output {
        Output::Fatbin => vec![Ptx::from_binary(bytes)],
        // Only this form ends the text with the NUL that the driver needs.
        Output::Ptx => vec![Ptx::from_src(String::from_utf8(bytes)?)],
        Output::Static => {
            let ranges = gpu_inspect::fatbin_ranges(file)?.into_iter();
            let parts =
                ranges.filter_map(|range| bytes.get(range.start as usize..range.end as usize));
            parts.map(|part| Ptx::from_binary(part.to_vec())).collect()
        }
    })
}

fn failure(step: &str, error: DriverError) -> LoadFailure {
    LoadFailure { module: None, step: step.to_owned(), code: Some(error.0 as i32) }
}
