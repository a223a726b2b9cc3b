//! Loads modules on the one visible GPU and resolves their kernels. It runs in a child process.

use std::{path::PathBuf, sync::Arc};

use cudarc::{
    driver::{CudaContext, CudaModule, DriverError},
    nvrtc::Ptx,
};
use gpu_core::config::Output;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct Wanted {
    pub(super) file: PathBuf,
    pub(super) output: Output,
    /// Those of the image that the driver should pick.
    pub(super) kernels: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Failure {
    /// `None` if the GPU could not be opened at all.
    pub(super) module: Option<usize>,
    pub(super) step: String,
    pub(super) code: Option<i32>,
}

pub(crate) fn all(modules: &[Wanted]) -> Result<(), Failure> {
    let context = CudaContext::new(0).map_err(|error| failure("cannot open it", error))?;
    let load =
        |(index, wanted)| one(&context, wanted).map_err(|it| Failure { module: Some(index), ..it });
    modules.iter().enumerate().try_for_each(load)
}

fn one(context: &Arc<CudaContext>, wanted: &Wanted) -> Result<(), Failure> {
    let images = images(wanted).map_err(|error| Failure {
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
            return Err(Failure {
                module: None,
                step: format!("its kernel `{kernel}` does not resolve"),
                code,
            });
        }
    }
    Ok(())
}

fn images(Wanted { file, output, .. }: &Wanted) -> anyhow::Result<Vec<Ptx>> {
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

fn failure(step: &str, error: DriverError) -> Failure {
    Failure { module: None, step: step.to_owned(), code: Some(error.0 as i32) }
}
