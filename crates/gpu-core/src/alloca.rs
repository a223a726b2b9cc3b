//! Finds in PTX the code whose stack grows at run time.

use std::collections::BTreeSet;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AllocaCallers {
    /// Their symbols.
    pub kernels: BTreeSet<String>,
    /// Whether one is a function that is not a kernel.
    pub has_function: bool,
}

impl AllocaCallers {
    pub fn add_from(&mut self, ptx: &str) {
        for (at, _) in ptx.match_indices("alloca.u") {
            let mut earlier = ptx[..at].lines().rev();
            let kernel = earlier.find_map(|line| match line.split_once(".entry ") {
                Some((_, rest)) => Some(rest.split('(').next()),
                None => line.contains(".func ").then_some(None),
            });
            match kernel.flatten() {
                Some(symbol) => drop(self.kernels.insert(symbol.trim().to_owned())),
                None => self.has_function = true,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caller_is_the_kernel_or_function_around_the_instruction() {
        let callers = |ptx| {
            let mut callers = AllocaCallers::default();
            callers.add_from(ptx);
            (Vec::from_iter(callers.kernels).join(" "), callers.has_function)
        };
        let kernels = ".func f()\n{\n}\n.visible .entry grows(\n)\n{\n\talloca.u64 %rd2, %rd1, 16;\n}\n\
            .visible .entry alloca_free()\n{\n}\n";
        assert_eq!(callers(kernels), ("grows".to_owned(), false));
        let function = ".entry k()\n{\n}\n.func  (.param .b32 r) f()\n{\nalloca.u64 %rd2, 8;\n}";
        assert_eq!(callers(function), (String::new(), true));
    }
}
