//! Decides what a call gets of the project's settings, and whether the cache can serve it.

use std::path::{Path, PathBuf};

use gpu_core::{
    config::Output,
    image::{Code, Image},
    target,
};
use gpu_host::compiler::HostCompiler;
use gpu_nvcc::{BarePtx, CallOrigin, Language, NvccCall, QUICK_FLAG, flags::Effect};
use itertools::Itertools;

use crate::{
    command_line::{Argument, CommandLine, Mode, NamedArchs, Role},
    settings::Settings,
};

/// Under the build folder, where CMake tries out the compiler. Nothing from there ships.
const CMAKE_TRIALS: [&str; 3] = ["CMakeScratch", "CMakeTmp", "CompilerIdCUDA"];

pub(crate) struct Plan<'a> {
    pub(crate) line: &'a CommandLine,
    pub(crate) settings: &'a Settings,
    /// Where nvcc runs.
    pub(crate) folder: &'a Path,
    pub(crate) host_compiler: HostCompiler,
}

/// The locked compiler stands in for any gcc of this machine, as builders name one by habit.
/// A cross compiler, clang or a script such as `mpicxx` was chosen for a reason, and stays.
pub(crate) fn choose_host_compiler(
    settings: &Settings,
    named: Option<&str>,
) -> Option<HostCompiler> {
    let ours = &settings.host_compiler;
    let Some(named) = named.filter(|named| Path::new(named) != ours.path) else {
        return Some(ours.clone());
    };
    match HostCompiler::named(named) {
        Some(theirs) if ours.locked.is_none() || !has_gccs_name(&theirs.path) => Some(theirs),
        Some(theirs) if !theirs.is_native_gcc() => Some(theirs),
        _ => ours.locked.is_some().then(|| ours.clone()),
    }
}

/// A script around gcc answers as gcc does, and adds flags that would be lost.
fn has_gccs_name(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let last_word = name.split('-').rfind(|part| !part.starts_with(|c: char| c.is_ascii_digit()));
    matches!(last_word, Some("gcc" | "g++" | "cc" | "c++"))
}

impl Plan<'_> {
    pub(crate) fn absolute(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path).components().collect()
    }

    pub(crate) fn sources(&self) -> Vec<PathBuf> {
        self.line.cuda_sources().into_iter().map(|source| self.absolute(source)).collect()
    }

    pub(crate) fn is_trial(&self) -> bool {
        self.folder.iter().any(|part| CMAKE_TRIALS.iter().any(|name| part == *name))
    }

    /// Whether the call leaves the archs to the project, in whole or in part.
    pub(crate) fn takes_targets(&self) -> bool {
        self.line.archs == NamedArchs::None
            || self.line.arguments.iter().any(Argument::is_native_arch)
    }

    /// The project's images, as many as this kind of output holds.
    fn added_images(&self) -> Vec<Image> {
        let oldest = self.settings.targets.iter().map(|target| target.arch).min();
        match self.line.mode {
            _ if !self.takes_targets() => Vec::new(),
            Mode::Ptx | Mode::OtherCode => Vec::from_iter(oldest.map(Image::ptx)),
            Mode::Cubin => Vec::from_iter(oldest.map(Image::sass)),
            _ => target::images(&self.settings.targets),
        }
    }

    fn added_flags(&self) -> Vec<(&'static str, Effect)> {
        let is_debug = self.line.flags.has("G") || self.line.flags.has("device-debug");
        let has_line_info = self.settings.choices(&self.sources()).has_line_info;
        let flags = [
            (self.settings.is_quick, QUICK_FLAG, Effect::KNOWN),
            (has_line_info, "-lineinfo", Effect::LINE_INFO),
        ];
        // With `-G`, nvcc would only warn that it ignores them.
        let wanted = flags.into_iter().filter(|(is_wanted, ..)| *is_wanted && !is_debug);
        wanted.map(|(_, flag, effect)| (flag, effect)).collect()
    }

    /// The locked gcc has its own C library's headers, and other builders expect the machine's too.
    pub(crate) fn system_folders(&self) -> Vec<String> {
        let for_this_cpu = format!("/usr/include/{}-linux-gnu", std::env::consts::ARCH);
        let folders = ["/usr/local/include".to_owned(), for_this_cpu, "/usr/include".to_owned()];
        if self.host_compiler.locked.is_some() { folders.into() } else { Vec::new() }
    }

    /// Whether the call has a word that something in [`Self::additions`] takes the place of.
    pub(crate) fn replaces(&self, argument: &Argument) -> bool {
        let names_other_compiler = argument.role == Role::HostCompiler
            && self.host_compiler.locked.is_some()
            && Path::new(&argument.value) != self.host_compiler.path;
        argument.is_native_arch() || names_other_compiler
    }

    /// What the real nvcc gets after the call's own words.
    pub(crate) fn additions(&self) -> Vec<String> {
        let mut words = gpu_nvcc::gencodes(&self.added_images());
        let mut kept = self.line.arguments.iter().filter(|argument| !self.replaces(argument));
        if !kept.any(|argument| argument.role == Role::HostCompiler) {
            words.extend(["-ccbin".to_owned(), self.host_compiler.path.display().to_string()]);
        }
        if !self.line.cuda_sources().is_empty() {
            words.extend(self.added_flags().into_iter().map(|(flag, _)| flag.to_owned()));
        }
        let folders = self.system_folders().into_iter();
        words.extend(folders.map(|folder| format!("-Xcompiler=-idirafter{folder}")));
        words
    }

    /// The call for the staged cache. The error says why there is none.
    pub(crate) fn staged_call(&self) -> Result<NvccCall, String> {
        let line = self.line;
        line.not_understood.clone().map_or(Ok(()), Err)?;
        let ([source], 1) = (&line.cuda_sources()[..], line.values(Role::Input).count()) else {
            return Err("it has several inputs".to_owned());
        };
        if source.contains(['"', '\\', ',']) {
            return Err("the path of its source has a character that nvcc reads".to_owned());
        }
        let has_depfile = line.has(Role::Dependencies) || line.has(Role::UserDependencies);
        let is_target_the_output =
            !line.has(Role::OutputFolder) && (line.mode == Mode::Object || line.has(Role::Output));
        if has_depfile && !line.has(Role::DepfileTarget) && !is_target_the_output {
            return Err("its depfile would name another file than its output".to_owned());
        }
        let mut images = match &line.archs {
            NamedArchs::None => Vec::new(),
            NamedArchs::Images(images) => images.clone(),
            NamedArchs::Other => return Err("its archs are not each from their own PTX".to_owned()),
        };
        images = images.into_iter().chain(self.added_images()).unique().collect();
        let (output, bare_ptx) = match line.mode {
            Mode::Object => (Output::Static, BarePtx::Unchecked),
            Mode::Fatbin => (Output::Fatbin, BarePtx::Unchecked),
            Mode::Ptx => (Output::Ptx, BarePtx::Unchecked),
            // A cubin is what ptxas makes of bare PTX.
            Mode::Cubin if self.asks_for_one_cubin(&images) => (Output::Ptx, BarePtx::Assembled),
            _ => return Err("it does more than compile".to_owned()),
        };
        if output == Output::Ptx {
            let arch = images.iter().map(|image| image.arch).all_equal_value();
            images = vec![Image::ptx(arch.map_err(|_| "it names several archs for one image")?)];
        }

        let mut flags = line.flags.clone();
        if let Some(flag) = flags.untracked_flag(|path| self.folder.join(path).exists()) {
            return Err(format!("`{flag}` depends on more than the cache can follow"));
        }
        // Stages keep one pass for each GPU apart, and nvcc may share one among its variants.
        let archs = images.iter().map(|image| image.arch).unique();
        flags.effect.needs_one_call |= !archs.map(|arch| arch.sm).all_unique();
        for (flag, effect) in self.added_flags() {
            flags.pass(flag.to_owned(), effect).map_err(|error| error.message)?;
        }
        let folders = self.system_folders().into_iter();
        flags.preprocessor.extend(folders.map(|folder| format!("-idirafter{folder}")));
        Ok(NvccCall {
            name: (*source).to_owned(),
            source: (*source).to_owned(),
            images,
            flags,
            output,
            language: Language::Cuda,
            keeps_declarations: false,
            bare_ptx,
            origin: CallOrigin::CommandLine,
            parts: Vec::new(),
        })
    }

    /// nvcc refuses `-cubin` with PTX, unless that only came with `-arch`.
    fn asks_for_one_cubin(&self, images: &[Image]) -> bool {
        let names_code = self.line.has(Role::Gencode) || self.line.has(Role::Code);
        let is_sass = |image: &Image| image.code == Code::Sass;
        if names_code { images.iter().all(is_sass) } else { images.iter().any(is_sass) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{command_line::tests::parse, settings::tests::settings};

    fn with_plan<T>(line: &str, ask: impl FnOnce(&Plan<'_>) -> T) -> T {
        let (line, settings) = (&parse(line), &settings("80 90"));
        let host_compiler = settings.host_compiler.clone();
        ask(&Plan { line, settings, folder: "/nowhere".as_ref(), host_compiler })
    }

    #[test]
    fn a_call_gets_the_projects_targets_only_where_it_names_none() {
        for (line, images) in [
            ("-c", "sm_80 sm_90 compute_90"),
            ("-fatbin -arch=native", "sm_80 sm_90 compute_90"),
            ("-ptx", "compute_80"),
            ("-c -gencode=arch=compute_90a,code=sm_90a", "sm_90a"),
            ("--ptx -gencode=arch=compute_86,code=sm_86", "compute_86"),
        ] {
            let call = with_plan(&format!("a.cu {line}"), |plan| plan.staged_call()).unwrap();
            assert_eq!(gpu_core::join(call.images, " "), images, "{line}");
        }
    }

    #[test]
    fn only_a_compile_of_one_source_is_staged() {
        for line in [
            "a.cu",
            "-c a.cu b.cu",
            "-c a.cu b.cpp",
            "-c a.cu -arch=all",
            "-ptx a.cu -MMD",
            "-c a.cu -MD -odir out",
            "-c a.cu -Xcompiler -march=native",
            "-cubin a.cu -arch=compute_80",
            "-ptx a.cu -arch=sm_80 -gencode=arch=compute_90,code=sm_90",
        ] {
            assert!(with_plan(line, |plan| plan.staged_call()).is_err(), "{line}");
        }
    }

    #[test]
    fn a_script_around_gcc_is_not_taken_for_gcc() {
        for name in ["/usr/bin/c++", "g++-12", "x86_64-linux-gnu-gcc-14"] {
            assert!(has_gccs_name(name.as_ref()), "{name}");
        }
        for name in ["/gcc/mpicxx", "mpic++", "nvcc_wrapper", "g++-with-flags"] {
            assert!(!has_gccs_name(name.as_ref()), "{name}");
        }
    }

    #[test]
    fn the_real_nvcc_gets_the_locked_compiler_once_and_the_systems_headers_last() {
        let added = |line| with_plan(line, |plan| plan.additions().join(" "));
        let words = added("-c a.cu -arch=sm_80 -ccbin=c++");
        assert!(
            words.starts_with("-ccbin /store/g++ ") && words.ends_with("/usr/include"),
            "{words}"
        );
        assert!(!added("-c a.cu -ccbin=/store/g++").contains("-ccbin"));
    }
}
