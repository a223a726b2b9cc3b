//! What a kernel uses of a GPU, as ptxas and nvlink report it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{alloca::AllocaCallers, arch::Arch};

/// The flag with which nvcc has those programs report.
pub const REPORT_FLAG: &str = "--resource-usage";

/// One kernel's figures for one arch. All but the registers are in bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct KernelResources {
    pub symbol: String,
    pub arch: Arch,
    /// Of each thread.
    pub registers: u32,
    /// What is stored for want of registers, by the kernel and the functions that it calls.
    pub spills: u32,
    /// What is loaded back.
    pub spill_loads: u32,
    /// Of each thread.
    pub stack: u32,
    /// Whether it recurses or calls `alloca`. `stack` then leaves out what those take.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unbounded_stack: bool,
    /// Of each block, without what a launch adds.
    pub shared: u32,
    /// In all banks, those of its whole module too.
    pub constant: u32,
}

impl KernelResources {
    pub fn new(symbol: &str, arch: Arch) -> Self {
        Self {
            symbol: symbol.to_owned(),
            arch,
            registers: 0,
            spills: 0,
            spill_loads: 0,
            stack: 0,
            has_unbounded_stack: false,
            shared: 0,
            constant: 0,
        }
    }
}

/// The report in a compiler's output.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceReport {
    pub kernels: Vec<KernelResources>,
    /// The most that one function spills which is not a kernel.
    pub function_spills: u32,
    /// Whether a function that is not a kernel calls `alloca`.
    pub has_function_with_alloca: bool,
}

/// Whether this line of a compiler's output belongs to the report.
///
/// ptxas gives advice as "info" too, with a number such as `(C7510)`, and that is for the user.
pub fn is_report_line(line: &str) -> bool {
    line.starts_with("ptxas info") && !line.contains(": (C")
        || line.starts_with("nvlink info")
        || line.starts_with(' ') && line.ends_with("bytes spill loads")
}

/// What one function spills, and its own stack, in bytes.
#[derive(Debug, Clone, Copy, Default)]
struct FunctionSpills {
    spills: u32,
    spill_loads: u32,
    frame_bytes: u32,
}

/// A kernel with its own spills, and the functions that are listed after it.
struct ListedKernel {
    figures: KernelResources,
    frame_bytes: u32,
    functions: Vec<FunctionSpills>,
}

impl ListedKernel {
    fn calls_function_with_frame(&self) -> bool {
        self.figures.stack > self.frame_bytes
    }
}

impl ResourceReport {
    /// `only_arch` is for nvlink, which names the arch only when there are several.
    pub fn parse(output: &str, only_arch: Option<Arch>) -> Self {
        let (mut listed, mut worst) = (Vec::<ListedKernel>::new(), FunctionSpills::default());
        let (mut module_constant, mut function) = (0, "");
        for line in output.lines().filter(|line| is_report_line(line)) {
            let text = line.split_once(" : ").map_or(line, |(_, text)| text.trim());
            if let Some(kernel) = kernel_started_by(text, only_arch) {
                let figures = KernelResources { constant: module_constant, ..kernel };
                listed.push(ListedKernel { figures, frame_bytes: 0, functions: Vec::new() });
            } else if let Some(name) = text.strip_prefix("Function properties for ") {
                function = name;
            } else if text.contains(" gmem") {
                module_constant = figure(text, "cmem");
            } else if text.ends_with("bytes spill loads") {
                let [bytes, spills, spill_loads] =
                    ["stack", "spill stores", "spill loads"].map(|label| figure(text, label));
                match listed.last_mut() {
                    Some(ListedKernel { figures, frame_bytes, .. })
                        if figures.symbol == function =>
                    {
                        (figures.spills, figures.spill_loads) = (spills, spill_loads);
                        (figures.stack, *frame_bytes) = (bytes, bytes);
                    }
                    last => {
                        let own = FunctionSpills { spills, spill_loads, frame_bytes: bytes };
                        worst = std::cmp::max_by_key(worst, own, |function| function.spills);
                        if let Some(kernel) = last {
                            kernel.functions.push(own);
                        }
                    }
                }
            } else if text.to_lowercase().starts_with("used ")
                && let Some(ListedKernel { figures, .. }) = listed.last_mut()
            {
                figures.registers = figure(text, "registers");
                figures.stack = figures.stack.max(figure(text, "stack"));
                figures.shared = figure(text, "smem");
                figures.constant += figure(text, "cmem");
            }
        }
        let mut kernels = with_spills_of_calls(listed, worst);
        // With `-G`, and from nvlink, there is this warning.
        for line in output.lines().filter(|line| line.contains("cannot be statically determined")) {
            let named = kernels.iter_mut().filter(|it| line.split('\'').nth(1) == Some(&it.symbol));
            named.for_each(|kernel| kernel.has_unbounded_stack = true);
        }
        Self { kernels, function_spills: worst.spills, has_function_with_alloca: false }
    }

    /// ptxas says nothing of `alloca`. A function that calls it counts against every kernel.
    pub fn with_alloca(mut self, callers: &AllocaCallers) -> Self {
        self.has_function_with_alloca = callers.has_function;
        for kernel in &mut self.kernels {
            kernel.has_unbounded_stack |=
                callers.has_function || callers.kernels.contains(&kernel.symbol);
        }
        self
    }

    /// Takes in a later report, which replaces what this one has of its archs.
    pub fn add(&mut self, later: Self) {
        let archs = BTreeSet::from_iter(later.kernels.iter().map(|kernel| kernel.arch));
        self.kernels.retain(|kernel| !archs.contains(&kernel.arch));
        self.kernels.extend(later.kernels);
        self.function_spills = self.function_spills.max(later.function_spills);
        self.has_function_with_alloca |= later.has_function_with_alloca;
    }

    /// nvlink's report has neither spills nor `alloca`, so those come from the parts that it linked.
    /// Nothing says which kernel calls a function, so what one does counts against them all.
    pub fn completed_from(mut self, parts: &[&Self]) -> Self {
        let function_spills = parts.iter().map(|part| part.function_spills).max().unwrap_or(0);
        let has_function_with_alloca = parts.iter().any(|part| part.has_function_with_alloca);
        for kernel in &mut self.kernels {
            let mut compiled = parts.iter().flat_map(|part| &part.kernels);
            let own = compiled.find(|own| own.symbol == kernel.symbol && own.arch == kernel.arch);
            kernel.spills = own.map_or(0, |own| own.spills).max(function_spills);
            kernel.spill_loads = own.map_or(0, |own| own.spill_loads);
            kernel.has_unbounded_stack |=
                has_function_with_alloca || own.is_some_and(|own| own.has_unbounded_stack);
        }
        self
    }
}

/// From ptxas's `Compiling entry function 'k' for 'sm_80'`, or nvlink's
/// `Function properties for 'k': (target: sm_80)`. Other lines quote names too.
fn kernel_started_by(text: &str, only_arch: Option<Arch>) -> Option<KernelResources> {
    let starts = ["Compiling entry function '", "Function properties for '"];
    let (symbol, rest) =
        starts.iter().find_map(|start| text.strip_prefix(start))?.split_once('\'')?;
    let named = rest.split([' ', '\'', ')']).filter(|word| word.starts_with("sm_"));
    let arch = named.flat_map(str::parse).next().or(only_arch)?;
    Some(KernelResources::new(symbol, arch))
}

/// ptxas compiles a function anew for each kernel, and lists it after that one. With `-G` it lists
/// each once and anywhere, and then the worst counts against every kernel that calls any.
fn with_spills_of_calls(listed: Vec<ListedKernel>, worst: FunctionSpills) -> Vec<KernelResources> {
    let are_listed_once = listed
        .iter()
        .any(|kernel| kernel.calls_function_with_frame() && kernel.functions.is_empty());
    let complete = |mut kernel: ListedKernel| {
        if are_listed_once {
            kernel.functions = Vec::from_iter(kernel.calls_function_with_frame().then_some(worst));
        }
        for function in kernel.functions {
            // ptxas counts a function's frame as the kernel's, unless it cannot tell how many there are.
            kernel.figures.has_unbounded_stack |= !are_listed_once
                && kernel.figures.stack < kernel.frame_bytes + function.frame_bytes;
            kernel.figures.spills += function.spills;
            kernel.figures.spill_loads += function.spill_loads;
        }
        kernel.figures
    };
    listed.into_iter().map(complete).collect()
}

/// The sum of the numbers in those parts of the line that hold `label`.
fn figure(line: &str, label: &str) -> u32 {
    let parts = line.split(',').filter(|part| part.contains(label));
    parts.filter_map(|part| part.split(' ').find_map(|word| word.parse::<u32>().ok())).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTXAS: &str = "a.cu(3): warning: 7 registers
ptxas info    : 0 bytes gmem, 64 bytes cmem[3]
ptxas info    : Compiling entry function 'small' for 'sm_90a'
ptxas info    : Function properties for small
    8 bytes stack frame, 4 bytes spill stores, 12 bytes spill loads
ptxas info    : Used 24 registers, used 0 barriers, 360 bytes cmem[0]
ptxas info    : Compile time = 4.442 ms
ptxas info    : Compiling entry function 'outer' for 'sm_90a'
ptxas info    : Function properties for outer
    16 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 32 registers, used 1 barriers, 872 bytes cumulative stack size, 400 bytes smem
ptxas info    : Function properties for _Z4deepPfi
    0 bytes stack frame, 1112 bytes spill stores, 1224 bytes spill loads";

    fn figures(kernel: &KernelResources) -> [u32; 6] {
        let KernelResources { registers, spills, spill_loads, stack, shared, constant, .. } =
            *kernel;
        [registers, spills, spill_loads, stack, shared, constant]
    }

    #[test]
    fn a_kernel_has_its_own_figures_and_the_spills_of_what_it_calls() {
        let kernels = ResourceReport::parse(PTXAS, None).kernels;
        assert_eq!(kernels[0].arch.to_string(), "sm_90a");
        assert_eq!(figures(&kernels[0]), [24, 4, 12, 8, 0, 424]);
        assert_eq!(figures(&kernels[1]), [32, 1112, 1224, 872, 400, 64]);
    }

    #[test]
    fn a_frame_that_the_kernels_stack_leaves_out_shows_recursion() {
        let recursive = |output: &str| {
            Vec::from_iter(
                ResourceReport::parse(output, None).kernels.iter().map(|it| it.has_unbounded_stack),
            )
        };
        assert_eq!(recursive(PTXAS), [false, false]);
        let open = PTXAS
            .replace("872 bytes cum", "16 bytes cum")
            .replace("    0 bytes stack", "    72 bytes stack");
        assert_eq!(recursive(&open), [false, true]);
        let warning = "nvlink warning : Stack size for entry function 'small' cannot be statically determined";
        assert_eq!(recursive(&format!("{warning}\n{PTXAS}")), [true, false]);
    }

    #[test]
    fn advice_is_for_the_user_and_a_quoted_name_is_no_kernel() {
        let advice = "ptxas info    : (C7506) Potential Performance Loss: 'setmaxnreg' ignored";
        let limit = "ptxas info    : Overriding maximum register limit 256 for 'small' with  32 of";
        assert!(!is_report_line(advice) && is_report_line(limit));
        let noisy = [limit, advice, PTXAS, limit].join("\n");
        let parse = |output| ResourceReport::parse(output, Some(Arch::plain(90)));
        assert_eq!(parse(&noisy), parse(PTXAS));
    }

    #[test]
    fn a_function_that_is_listed_once_counts_against_callers_and_not_its_neighbour() {
        let (kernels, function) = PTXAS.split_at(PTXAS.rfind("ptxas info").unwrap());
        let (small, outer) = kernels.split_at(kernels.rfind("ptxas info    : Compiling").unwrap());
        let kernels = ResourceReport::parse(&format!("{small}{function}\n{outer}"), None).kernels;
        assert_eq!([kernels[0].spills, kernels[1].spills], [4, 1112]);
    }

    #[test]
    fn a_linked_kernel_has_nvlinks_figures_and_the_spills_of_any_function() {
        let nvlink = "nvlink info    : 0 bytes gmem (target: sm_90a)
nvlink info    : Function properties for 'small': (target: sm_90a)
nvlink info    : used 40 registers, used 1 barriers, 816 stack, 8 bytes smem, 540 bytes cmem[0], 0 bytes lmem (target: sm_90a)";
        let part = ResourceReport::parse(PTXAS, None);
        let linked = ResourceReport::parse(nvlink, None).completed_from(&[&part]);
        assert_eq!(figures(&linked.kernels[0]), [40, 1112, 12, 816, 8, 540]);

        let for_one_arch = nvlink.replace(" (target: sm_90a)", "");
        let kernels = ResourceReport::parse(&for_one_arch, Some(Arch::plain(80))).kernels;
        assert_eq!((kernels[0].arch, kernels[0].registers), (Arch::plain(80), 40));
    }
}
