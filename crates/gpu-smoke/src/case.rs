//! A case, as its author declares it.

use std::fmt;

use gpu_core::{Error, arch::Sm, case_needs::CaseNeeds, gate::Gate, smoke_protocol::ListedCase};
use itertools::Itertools;

use crate::check::Check;

/// What a case returns. `?` turns any error into its failure.
pub type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

pub(crate) type CaseBody = Box<dyn FnOnce(&Check) -> Result + Send>;

/// A case whose declaration has no mistake.
pub(crate) struct ParsedCase {
    pub(crate) listed: ListedCase,
    pub(crate) body: CaseBody,
}

/// A named function that launches kernels and checks their results, and what it needs to run.
///
/// ```
/// use gpu_smoke::Case;
/// # fn attention(_: &gpu_smoke::Check) -> gpu_smoke::Result { Ok(()) }
/// # use attention as gemm;
///
/// let cases = [
///     Case::new("attention", attention).group("hopper"),
///     Case::new("gemm", gemm).min_arch("80").no_forced_jit(),
/// ];
/// ```
#[must_use = "a case runs only when it is passed to `run!`"]
pub struct Case {
    name: String,
    group: Option<String>,
    min_arch: Option<String>,
    max_arch: Option<String>,
    forced_jit: bool,
    body: CaseBody,
}

impl Case {
    /// A case for any GPU. It fails if `body` returns an error or panics.
    ///
    /// No two cases may have the same name.
    pub fn new(
        name: impl Into<String>,
        body: impl FnOnce(&Check) -> Result + Send + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            group: None,
            min_arch: None,
            max_arch: None,
            forced_jit: true,
            body: Box::new(body),
        }
    }

    /// Runs the case only where this group of `[package.metadata.gpu.groups]` applies.
    pub fn group(self, name: impl Into<String>) -> Self {
        Self { group: Some(name.into()), ..self }
    }

    /// Skips the case on GPUs older than `arch`, such as `"80"`, `"8.0"` or `"sm_80"`.
    pub fn min_arch(self, arch: impl Into<String>) -> Self {
        Self { min_arch: Some(arch.into()), ..self }
    }

    /// Skips the case on GPUs newer than `arch`.
    pub fn max_arch(self, arch: impl Into<String>) -> Self {
        Self { max_arch: Some(arch.into()), ..self }
    }

    /// Keeps `cargo gpu smoke` from forcing the JIT compiler on or off for the case.
    ///
    /// Forcing it affects every library in the process. cuBLAS or NCCL may have no PTX for the GPU,
    /// or so much that compiling it takes minutes. Code from NVRTC needs the JIT compiler on.
    pub fn no_forced_jit(self) -> Self {
        Self { forced_jit: false, ..self }
    }

    fn parse(self) -> Result<ParsedCase, Error> {
        let Self { name, group, min_arch, max_arch, forced_jit, body } = self;
        // A name is passed as an argument, and printed as one line by `--list`.
        if name.is_empty() || name.starts_with('-') || name.contains(char::is_control) {
            return Err(Error::input(format!("{name:?} cannot name a case"))
                .hint("use one line of text that does not start with `-`"));
        }
        let gate = parse_gate(min_arch, max_arch)
            .map_err(|error| error.note(format!("in case `{name}`")))?;
        let listed = ListedCase { name, needs: CaseNeeds { group, gate }, forced_jit };
        Ok(ParsedCase { listed, body })
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Case").field("name", &self.name).finish_non_exhaustive()
    }
}

fn parse_gate(min: Option<String>, max: Option<String>) -> Result<Gate, Error> {
    let parse = |arch: Option<String>| arch.map(|arch| arch.parse::<Sm>()).transpose();
    match (parse(min)?, parse(max)?) {
        (Some(min), Some(max)) if min > max => {
            Err(Error::input(format!("min_arch {min} is above max_arch {max}")).hint("swap them"))
        }
        (min, max) => Ok(Gate { min, max, ..Gate::default() }),
    }
}

pub(crate) fn parse_all(cases: impl IntoIterator<Item = Case>) -> Result<Vec<ParsedCase>, Error> {
    let cases = cases.into_iter().map(Case::parse).collect::<Result<Vec<_>, _>>()?;
    if let Some(name) = cases.iter().map(|case| &case.listed.name).duplicates().next() {
        return Err(Error::input(format!("two cases are named `{name}`")).hint("rename one"));
    }
    Ok(cases)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn case(name: &str) -> Case {
        Case::new(name, |_| Ok(()))
    }

    fn refusal(cases: impl IntoIterator<Item = Case>) -> String {
        parse_all(cases).err().unwrap().message
    }

    #[test]
    fn a_declaration_becomes_its_description() {
        let declared = case("a").group("g").min_arch("8.0").max_arch("sm_89").no_forced_jit();
        let cases = parse_all([declared, case("b")]).unwrap();
        let gate = Gate { min: Some(Sm(80)), max: Some(Sm(89)), ..Gate::default() };
        assert_eq!(cases[0].listed.needs, CaseNeeds { group: Some("g".into()), gate });
        assert_eq!([cases[0].listed.forced_jit, cases[1].listed.forced_jit], [false, true]);
    }

    #[test]
    fn limits_that_no_gpu_could_meet_are_refused() {
        assert_eq!(refusal([case("a").min_arch("hopper")]), "`hopper` is not a GPU arch");
        let swapped = case("a").min_arch("90").max_arch("80");
        assert_eq!(refusal([swapped]), "min_arch sm_90 is above max_arch sm_80");
    }

    #[test]
    fn a_name_must_select_its_case_and_no_other() {
        assert_eq!(refusal([case("a"), case("b"), case("a")]), "two cases are named `a`");
        for name in ["", "--list", "a\nb"] {
            assert_eq!(refusal([case(name)]), format!("{name:?} cannot name a case"));
        }
    }
}
