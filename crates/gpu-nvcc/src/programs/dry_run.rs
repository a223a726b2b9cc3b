//! Reads what `nvcc --dryrun` says that it would do.

/// Shell commands, and the variables that nvcc sets for them.
pub(super) struct DryRun {
    variables: Vec<(String, String)>,
    commands: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct LaterSteps {
    pub(super) variables: Vec<(String, String)>,
    pub(super) command: String,
    /// Where they expect what the step before them made.
    pub(super) input: String,
}

impl DryRun {
    /// `None` if a line is anything else, or a variable changes between two commands.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let is_name = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let mut run = Self { variables: Vec::new(), commands: Vec::new() };
        for line in text.lines() {
            let line = line.strip_prefix("#$ ")?;
            match line.split_once('=').filter(|(name, _)| is_name(name)) {
                Some(_) if !run.commands.is_empty() => return None,
                Some((name, value)) => run.variables.push((name.to_owned(), value.to_owned())),
                None => run.commands.push(line.to_owned()),
            }
        }
        Some(run)
    }

    /// The steps after the first, if that one is all of `done`, but for where it writes.
    pub(super) fn steps_after(self, done: &Self) -> Option<LaterSteps> {
        let ([done], [first, later @ ..]) = (&done.commands[..], &self.commands[..]) else {
            return None;
        };
        let (done, (first, input)) = (done.rsplit_once(" -o ")?.0, first.rsplit_once(" -o ")?);
        let [input] = shlex::split(input)?.try_into().ok()?;
        (done == first && !later.is_empty()).then(|| LaterSteps {
            variables: self.variables,
            command: later.join(" && "),
            input,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DONE: &str = "#$ PATH=/cuda\n#$ g++ -E -DA=1 \"a.cu\" -o \"k/product.ii\" \n";
    const ALL: &str = "#$ PATH=/cuda\n#$ g++ -E -DA=1 \"a.cu\" -o \"k/a.cpp1.ii\" \n\
                       #$ cicc -ftz=0 \"k/a.cpp1.ii\" -o \"k/product\"\n";

    fn later_steps(all: &str) -> Option<LaterSteps> {
        DryRun::parse(all)?.steps_after(&DryRun::parse(DONE)?)
    }

    #[test]
    fn finds_the_steps_after_the_preprocessor() {
        let expected = LaterSteps {
            variables: vec![("PATH".into(), "/cuda".into())],
            command: "cicc -ftz=0 \"k/a.cpp1.ii\" -o \"k/product\"".into(),
            input: "k/a.cpp1.ii".into(),
        };
        assert_eq!(later_steps(ALL), Some(expected));
        let two = later_steps(&format!("{ALL}#$ fatbinary k/product\n")).unwrap();
        assert!(two.command.ends_with("\"k/product\" && fatbinary k/product"));
    }

    #[test]
    fn leaves_any_other_sequence_to_nvcc() {
        for all in [
            ALL.replace("-DA=1", "-DA=2"),
            ALL.replace("/cuda", "/cuda\nsecond line"),
            ALL.replace("#$ cicc", "#$ PATH=/other\n#$ cicc"),
            format!("nvcc warning : something\n{ALL}"),
            DONE.to_owned(),
        ] {
            assert_eq!(later_steps(&all), None, "{all}");
        }
    }
}
