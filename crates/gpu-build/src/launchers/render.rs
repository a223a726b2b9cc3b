//! The Rust text of one launcher, and of the type that holds a module's launchers.

use gpu_core::{config::Output, join, symbol::SymbolName};

use super::{
    parameter::{Parameter, Passing, ValueType},
    sections::Section,
};

/// The instance of a template library's kernel or type can have a name of a thousand letters.
pub(super) const LONGEST_NAME: usize = 80;

const KEYWORDS: &str = "abstract as async await become box break const continue crate do dyn else enum \
    extern false final fn for gen if impl in let loop macro match mod move mut override priv pub ref \
    return self Self static struct super trait true try type typeof unsafe unsized use virtual where \
    while yield";

/// The names that a launcher uses itself.
const TAKEN: &str = "Ok Err Some None DeviceAddress DriverError config kernel load size_of stream";

/// The name of a mirrored type from the top of the file, or else why it has none, if that is known.
pub(super) type MirrorLookup<'a> = &'a dyn Fn(&str) -> Result<String, Option<String>>;

/// For a launcher or its parameter.
pub(super) fn identifier(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    identifier_beside_keywords(name, |name| TAKEN.split(' ').any(|it| it == name) || is_taken(name))
}

/// The name with `_` for what Rust does not allow, and after it if it is taken.
pub(super) fn identifier_beside_keywords(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut identifier = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if !identifier.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        identifier.insert(0, '_');
    }
    // Clippy refuses a name with no letter.
    if !identifier.contains(|c: char| c.is_ascii_alphabetic()) {
        identifier.insert_str(0, "parameter");
    }
    while KEYWORDS.split(' ').any(|word| word == identifier) || is_taken(&identifier) {
        identifier.push('_');
    }
    identifier
}

/// Up to the first launcher.
pub(super) fn type_start(module: &Section) -> String {
    let (Section { name, item, .. }, sources) = (module, sources(module));
    let code = match module.output {
        Output::Ptx => format!("Ptx::from_src(modules::{item})"),
        _ => format!("Ptx::from_binary(modules::{item}.to_vec())"),
    };
    let cfg = module
        .group
        .as_ref()
        .map_or("gpu_kernels".to_owned(), |group| format!("gpu_group = {group:?}"));
    format!(
        "
/// The kernels of {sources}.
#[derive(Debug, Clone)]
pub struct {name} {{
    /// For what the launchers do not cover, such as a kernel's attributes.
    pub module: Arc<CudaModule>,
}}

impl {name} {{
    /// Loads them all. Fails with `CUDA_ERROR_NO_BINARY_FOR_GPU` if this build has left them out.
    pub fn load(context: &Arc<CudaContext>) -> Result<Self, DriverError> {{
        #[cfg({cfg})]
        let code = Some({code});
        #[cfg(not({cfg}))]
        let code = None;
        load(context, code).map(|module| Self {{ module }})
    }}
"
    )
}

pub(super) fn sources(section: &Section) -> String {
    join(section.sources.iter().map(|source| format!("`{}`", shown(source).escape_debug())), ", ")
}

/// The folder of a generated source differs from one build to the next.
fn shown(source: &str) -> &str {
    source.rsplit('/').next().filter(|_| source.starts_with('/')).unwrap_or(source)
}

pub(super) fn launcher(
    function: &str,
    symbol: &str,
    parameters: &[Parameter],
    mirror: MirrorLookup<'_>,
) -> String {
    let mut docs = vec![format!("Launches `{}`.", SymbolName::parse(symbol).qualified())];
    let (mut names, mut generics) = (Vec::<String>::new(), Vec::new());
    let (mut declared, mut checks, mut arguments) = (String::new(), String::new(), String::new());
    for (index, Parameter { name, passing, value, .. }) in parameters.iter().enumerate() {
        let name = identifier(name, |name| names.iter().any(|earlier| earlier == name));
        let generic = format!("T{}", index + 1);
        let known = match value {
            ValueType::Scalar(scalar) => Ok(scalar.rust.to_owned()),
            ValueType::Named(c_name) => mirror(c_name).map_err(|why| match why {
                Some(why) => format!("`{c_name}` ({why})"),
                None => format!("`{c_name}`"),
            }),
            ValueType::Unmapped(words) => Err(words.clone()),
        };
        let value_type = match (&known, passing) {
            (Ok(rust), _) => rust,
            (Err(words), Passing::ByValue(size)) => {
                docs.push(format!("- `{name}` is {words}, of which only the size is checked."));
                generics.push(format!("{generic}: DeviceRepr"));
                checks += &format!(
                    "        const {{ assert!(size_of::<{generic}>() == {size}, \"`{name}` has to be {size} bytes\") }};\n"
                );
                &generic
            }
            (Err(words), _) => {
                docs.push(format!(
                    "- `{name}` points to {words}, so its buffer's type is not checked."
                ));
                generics.push(generic.clone());
                &generic
            }
        };
        let (rust_type, argument) = match (passing, value) {
            (Passing::ConstPointer, _) => {
                (format!("impl ConstPointer<{value_type}>"), ".on(stream).0")
            }
            (Passing::MutPointer, _) => (format!("impl MutPointer<{value_type}>"), ".on(stream).0"),
            // cudarc passes these types themselves only under a feature.
            (_, ValueType::Scalar(scalar)) if scalar.dependency().is_some() => {
                (value_type.to_owned(), ".to_bits()")
            }
            _ => (value_type.to_owned(), ""),
        };
        declared += &format!("        {name}: {rust_type},\n");
        arguments += &format!(".arg(&{name}{argument})");
        names.push(name);
    }
    let docs = join(docs.iter().map(|line| format!("    /// {line}\n")), "");
    let generics =
        if generics.is_empty() { String::new() } else { format!("<{}>", generics.join(", ")) };
    format!(
        "{docs}    pub unsafe fn {function}{generics}(
        &self,
        stream: &CudaStream,
        config: LaunchConfig,
{declared}    ) -> Result<(), DriverError> {{
{checks}        let kernel = self.module.load_function({symbol:?})?;
        // SAFETY: these are the kernel's parameters, and the caller answers for the rest.
        unsafe {{ stream.launch_builder(&kernel){arguments}.launch(config) }}?;
        Ok(())
    }}
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_becomes_an_identifier_that_is_free() {
        let free = |name| identifier(name, |name| name == "type_");
        assert_eq!(
            ["x", "in", "stream", "type", "a$b", "3d", "size_of", "_0"].map(free),
            ["x", "in_", "stream_", "type__", "a_b", "_3d", "size_of_", "parameter_0"]
        );
    }
}
