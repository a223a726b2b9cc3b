//! Decides how each variable reaches a job's scripts.

use serde::Serialize;

use crate::{
    config::EnvTable,
    shell::{self, EXPRESSION},
};

#[derive(Debug, Default, Serialize)]
pub(super) struct JobEnv {
    /// The variables that go under the job's `env:`.
    variables: Vec<EnvEntry>,
    /// An `export` line for each variable that `env:` cannot hold. Every script starts with these.
    exports: String,
}

#[derive(Debug, Serialize)]
struct EnvEntry {
    name: String,
    value: String,
}

impl JobEnv {
    pub(super) fn set(&mut self, name: &str, value: &str) {
        // `env:` would evaluate an expression, and would refuse `http_proxy` beside `HTTP_PROXY`.
        let is_taken = self.variables.iter().any(|entry| entry.name.eq_ignore_ascii_case(name));
        if is_taken || value.contains(EXPRESSION) {
            self.exports += &format!("export {name}={}\n", shell::quote(value));
        } else {
            self.variables.push(EnvEntry { name: name.to_owned(), value: value.to_owned() });
        }
    }

    pub(super) fn set_all(&mut self, table: &EnvTable) {
        for (name, value) in table {
            self.set(name, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_or_a_name_that_differs_only_in_case_is_exported() {
        let mut env = JobEnv::default();
        env.set("PROXY", "a");
        env.set("proxy", "b c");
        env.set("SHA", "${{ sha }}");
        let names: Vec<_> = env.variables.iter().map(|entry| &entry.name).collect();
        assert_eq!(names, ["PROXY"]);
        assert_eq!(env.exports, "export proxy='b c'\nexport SHA=$'\\x24{{ sha }}'\n");
    }
}
