//! Runs the toolkit's programs.
//!
//! nvcc pastes its arguments, and the absolute path of its source, into shell commands. So it
//! gets plain paths only, and users' text reaches the preprocessor in a response file.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    process::Command,
    sync::{Mutex, PoisonError},
};

use gpu_core::{
    Error, Result,
    arch::Arch,
    config::Output,
    dump::{self, Held},
    failure,
    flags::{self, is_plain_path},
    image::{Code, Image},
    join,
    plan::Module,
    preprocessed::Preprocessed,
    vars,
};
use gpu_host::{cache, env, files, setup::Setup};

use super::scratch::Scratch;

pub(super) struct Nvcc<'a> {
    root: &'a Path,
    real_toolkit: &'a Path,
    toolkit: PathBuf,
    host_compiler: PathBuf,
    is_gcc: bool,
    pub(super) launcher: Option<PathBuf>,
    scratch: &'a Scratch,
    /// fatbinary's arguments, by the arguments of the nvcc call that they came from.
    packings: Mutex<HashMap<Vec<String>, Vec<String>>>,
}

/// A program's product, and what it said.
pub(super) struct Made {
    pub(super) product: Vec<u8>,
    pub(super) diagnostics: String,
}

impl<'a> Nvcc<'a> {
    pub(super) fn new(root: &'a Path, setup: &'a Setup, scratch: &'a Scratch) -> Result<Self> {
        let compiler = &setup.host_compiler.path;
        let folder = scratch.alias(compiler.parent().unwrap_or(compiler))?;
        let host_compiler = folder.join(compiler.file_name().unwrap_or_default());
        if !is_plain_path(&host_compiler) {
            return Err(Error::machine(format!("nvcc cannot run {}", compiler.display()))
                .hint("give the compiler a name of letters, digits, `+`, `-` and `_`"));
        }
        let real_toolkit = &setup.toolkit.root;
        let toolkit = scratch.alias(real_toolkit)?;
        let launcher = env::path(vars::LAUNCHER);
        Ok(Self {
            root,
            real_toolkit,
            toolkit,
            host_compiler,
            is_gcc: setup.host_compiler.gcc_major.is_some(),
            launcher,
            scratch,
            packings: Mutex::default(),
        })
    }

    /// Compiles the source to PTX for `arch`, or with none to the module's whole artifact.
    pub(super) fn compile(
        &self,
        module: &Module,
        arch: Option<Arch>,
    ) -> Result<(Made, Preprocessed)> {
        let mode = match (arch, module.output) {
            (Some(_), _) => "-ptx",
            (None, Output::Static) => "-c",
            (None, _) => "-fatbin",
        };
        let options = module.flags.preprocessor_for_nvcc().filter(|_| self.may_see(module));
        let Some((launcher, options)) = self.launcher.as_ref().zip(options) else {
            return self.on_source(module, arch, mode, "product");
        };
        // A launcher caches only an ordinary call, which keeps no text to read the headers from.
        let (text, folder) = (self.preprocess(module, arch)?.1, self.scratch.child()?);
        let nvcc = self.nvcc(module, &folder);
        let mut command = self.command(launcher, &folder);
        // It may start a server, which outlives this folder.
        command.env_remove("TMPDIR").arg(nvcc.get_program()).args(nvcc.get_args()).args(options);
        command.args(product_options(module, arch)).args([mode, "-x", "cu", &module.source]);
        Ok((self.make(command, module, &folder, "product")?, text))
    }

    /// Runs only the preprocessor passes of [`Self::compile`].
    pub(super) fn preprocess(
        &self,
        module: &Module,
        arch: Option<Arch>,
    ) -> Result<(Made, Preprocessed)> {
        // `-E` is one device pass. `-M` runs them all, the host's too, and keeps each text.
        let (mode, product) = if arch.is_some() { ("-E", "product.ii") } else { ("-M", "product") };
        self.on_source(module, arch, mode, product)
    }

    fn on_source(
        &self,
        module: &Module,
        arch: Option<Arch>,
        mode: &str,
        product: &str,
    ) -> Result<(Made, Preprocessed)> {
        let folder = self.scratch.child()?;
        let mut options = preprocessor_options(module, arch);
        // gcc would name a system header by its real path, and hide a link that may be moved.
        let has_system_folders = options.iter().any(|it| it.starts_with("-isystem"))
            || env::path("CPLUS_INCLUDE_PATH").is_some();
        options.extend(
            (self.is_gcc && has_system_folders).then(|| "-fno-canonical-system-headers".to_owned()),
        );
        let source = self.plain_source(module, &folder, &mut options)?;
        let mut command = self.nvcc(module, &folder);
        if !options.is_empty() {
            let file = folder.file("options");
            fs_err::write(&file, flags::response_file(&options))?;
            command.arg(format!("-Xcompiler=@{}", file.display()));
        }
        command.args(product_options(module, arch));
        command.args([mode, "-x=cu", "--keep", "--keep-dir"]).arg(folder.path()).arg(source);
        let made = self.make(command, module, &folder, product)?;

        let mut texts = files::children(folder.path(), "");
        texts.retain(|file| file.extension().is_some_and(|ending| ending == "ii"));
        let texts: Vec<_> = texts.iter().map(fs_err::read).collect::<Result<_, _>>()?;
        let mut text = Preprocessed::read(&texts, cache::digest);
        if text.files.is_empty() {
            return Err(Error::input(format!(
                "cannot tell which headers {} includes",
                module.source
            ))
            .hint("remove the flag that turns off the preprocessor's line markers"));
        }
        if text.has_incbin && module.output == Output::Static {
            return Err(Error::input(format!(
                "{} uses `.incbin`, whose file cannot be tracked",
                module.source
            ))
            .hint("embed the file with `include_bytes!`, and pass it to the launcher"));
        }
        let files = text.files.iter().map(|(file, is_system)| {
            let file = self.with_real_paths(file);
            let is_system = *is_system || Path::new(&file).starts_with(self.real_toolkit);
            (file, is_system)
        });
        text.files = files.chain([(module.source.clone(), false)]).collect();
        Ok((made, text))
    }

    /// Whether nvcc may be given the source's own path.
    fn may_see(&self, module: &Module) -> bool {
        let real = self.root.join(&module.source).canonicalize();
        is_plain_path(module.source.as_ref())
            && is_plain_path(self.root)
            && real.is_ok_and(|it| is_plain_path(&it))
    }

    /// The source itself if nvcc may see its path, and else a file that includes it.
    fn plain_source(
        &self,
        module: &Module,
        folder: &Scratch,
        options: &mut Vec<String>,
    ) -> Result<PathBuf> {
        if self.may_see(module) {
            return Ok(module.source.clone().into());
        }
        let absolute = self.root.join(&module.source);
        let path = absolute.to_str().filter(|path| !path.contains(['\n', '\r']));
        let include = match path {
            Some(path) if !path.contains('"') => format!("\"{path}\""),
            Some(path) if !path.contains('>') => format!("<{path}>"),
            _ => {
                return Err(Error::input(format!("C++ has no way to name {absolute:?}"))
                    .hint("rename it, so that the path is one line of UTF-8 with no `\"`"));
            }
        };
        options.push(format!("-fmacro-prefix-map={}/=", self.root.display()));
        let wrapper = folder.file("source.cu");
        fs_err::write(&wrapper, format!("#include {include}\n"))?;
        Ok(wrapper)
    }

    pub(super) fn assemble(&self, module: &Module, arch: Arch, ptx: &[u8]) -> Result<Made> {
        let folder = self.scratch.child()?;
        let input = folder.file(&format!("{}.ptx", Image::ptx(arch)));
        fs_err::write(&input, ptx)?;
        let mut command = self.nvcc(module, &folder);
        command.args(gencodes(&[Image::sass(arch)])).arg("-cubin").arg(input);
        self.make(command, module, &folder, "product")
    }

    /// Packs the module's images, which come in its own order, into a fatbin.
    pub(super) fn pack(&self, module: &Module, images: &[Vec<u8>]) -> Result<Vec<u8>> {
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
        let fatbin = folder.file("product");
        let mut command = self.program("fatbinary", &folder);
        command.arg(format!("--create={}", fatbin.display())).args(arguments);
        self.run(command, module, &folder)?;
        Ok(fs_err::read(fatbin)?)
    }

    /// Asks nvcc how it would call fatbinary, which records some flags for the JIT compiler.
    fn packing(&self, module: &Module, folder: &Scratch) -> Result<Vec<String>> {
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
        arguments.retain(|it| !it.starts_with("--create") && !it.starts_with("--embedded-fatbin"));
        known.insert(key, arguments.clone());
        Ok(arguments)
    }

    /// What cuobjdump finds in a fatbin or an object.
    pub(super) fn judge(&self, module: &Module, artifact: &[u8]) -> Result<Vec<Held>> {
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

    fn nvcc(&self, module: &Module, folder: &Scratch) -> Command {
        let mut command = self.program("nvcc", folder);
        command.arg("-ccbin").arg(&self.host_compiler).arg("-Wno-deprecated-gpu-targets");
        command.args(&module.flags.nvcc);
        command
    }

    fn program(&self, name: &str, folder: &Scratch) -> Command {
        self.command(&self.toolkit.join("bin").join(name), folder)
    }

    fn command(&self, program: &Path, folder: &Scratch) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root).env("LC_ALL", "C").env("TMPDIR", folder.path());
        // The first three are already among the module's flags.
        let read = [vars::PREPEND_FLAGS, vars::APPEND_FLAGS, vars::HOST_COMPILERS[0]];
        for variable in read.into_iter().chain(vars::WITHHELD_FROM_NVCC) {
            command.env_remove(variable);
        }
        command
    }

    fn make(
        &self,
        mut command: Command,
        module: &Module,
        folder: &Scratch,
        product: &str,
    ) -> Result<Made> {
        let product = folder.file(product);
        command.arg("-o").arg(&product);
        let diagnostics = self.run(command, module, folder)?;
        Ok(Made { product: fs_err::read(product)?, diagnostics })
    }

    fn run(&self, mut command: Command, module: &Module, folder: &Scratch) -> Result<String> {
        let output = command.output().map_err(|error| cannot_start(&command, &error))?;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let said =
            self.with_real_paths(&said.replace(&format!("{}/", folder.path().display()), ""));
        if output.status.success() {
            Ok(said.trim().to_owned())
        } else {
            Err(failure::of_compiler(&module.source, output.status.code(), &said))
        }
    }

    /// Undoes the aliases, and spells the package's files from its folder on.
    fn with_real_paths(&self, text: &str) -> String {
        let text =
            text.replace(&*self.toolkit.to_string_lossy(), &self.real_toolkit.to_string_lossy());
        let root = format!("{}/", self.root.display());
        join(text.lines().map(|line| line.strip_prefix(&root).unwrap_or(line)), "\n")
    }
}

/// What the preprocessor is told besides nvcc's own options.
pub(super) fn preprocessor_options(module: &Module, arch: Option<Arch>) -> Vec<String> {
    let mut options = Vec::new();
    let all: BTreeSet<_> = module.images.iter().map(|image| image.arch.sm.0 * 10).collect();
    // CUB names its symbols after this list, so each arch must see that of one plain call.
    if arch.is_some() && all.len() > 1 {
        options.push("-U__CUDA_ARCH_LIST__".to_owned());
        options.push(format!("-D__CUDA_ARCH_LIST__={}", join(all, ",")));
    }
    options.extend_from_slice(&module.flags.preprocessor);
    options
}

fn product_options(module: &Module, arch: Option<Arch>) -> Vec<String> {
    let mut options = gencodes(&arch.map_or(module.images.clone(), |arch| vec![Image::ptx(arch)]));
    options.extend((module.output == Output::Static).then(|| "-Xcompiler=-fPIC".to_owned()));
    options
}

/// `-gencode` makes what it names and no more, where `-arch` adds images of its own.
fn gencodes(images: &[Image]) -> Vec<String> {
    images.iter().map(|it| format!("-gencode=arch={},code={it}", Image::ptx(it.arch))).collect()
}

fn cannot_start(command: &Command, error: &std::io::Error) -> Error {
    Error::machine(format!("{} cannot be started: {error}", command.get_program().display())).hint(
        format!("check {}; for a toolkit, `cargo gpu sync` repairs the store", vars::LAUNCHER),
    )
}
