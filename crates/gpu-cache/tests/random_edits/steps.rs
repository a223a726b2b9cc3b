//! A seeded sequence of what people do to a kernel crate: edits, flag changes and builds.
//!
//! The source includes `a.h`, which gives it `VALUE`. Headers live in `src`, in the include folders
//! `one` and `two`, behind the link `current`, and in `../own`, which the compiler searches by itself.

/// Makes the folders, and the headers that are always there at the end of the search.
pub(crate) const PREPARATION: &str = "mkdir -p src one/sub two/sub v1 v2 ../own/sub ../last/sub \
    && ln -s v1 current \
    && for name in a.h b.h sub/c.h d.txt; do echo '#define VALUE BASE' > ../last/$name; done";

/// What the host compiler is told behind the build's back.
pub(crate) const COMPILERS_FOLDERS: [&str; 2] = ["../own", "../last"];

const FOLDERS: [&str; 6] = ["src", "one", "two", "v1", "v2", "../own"];

/// A header includes only those after it, so that there is no circle.
const HEADERS: [&str; 5] = ["a.h", "b.h", "sub/c.h", "d.txt", "probed.h"];

#[derive(Debug)]
pub(crate) enum UserStep {
    /// A shell command, to run in the package's folder. It may fail.
    Edit(String),
    Flags(Vec<String>),
    /// With a shell command to run just after the preprocessor has read the source.
    Build {
        during: Option<String>,
    },
}

pub(crate) struct UserSteps(u64);

impl UserSteps {
    /// `RANDOM_SEED` and `RANDOM_STEPS` choose another sequence, or a longer one.
    pub(crate) fn take(usual_count: usize) -> Vec<UserStep> {
        let setting = |name| std::env::var(name).ok().map(|text| text.parse().unwrap());
        let mut steps = Self(setting("RANDOM_SEED").unwrap_or(1));
        let count = setting("RANDOM_STEPS").map_or(usual_count, |count| count as usize);
        (1..count).map(|_| steps.next()).chain([UserStep::Build { during: None }]).collect()
    }

    pub(crate) fn first_flags() -> Vec<String> {
        ["-Ione", "-Itwo", "-Icurrent", "-DBASE=1"].map(str::to_owned).to_vec()
    }

    fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn next(&mut self) -> UserStep {
        match self.below(10) {
            0..=4 => UserStep::Edit(self.edit()),
            5 => {
                let mut flags = Self::first_flags();
                flags.swap(self.below(3), self.below(3));
                flags[3] = format!("-DBASE={}", self.below(2));
                UserStep::Flags(flags)
            }
            6 | 7 => UserStep::Build { during: Some(self.edit()) },
            _ => UserStep::Build { during: None },
        }
    }

    /// There are few names and values, so that earlier states come back and the cache is hit.
    fn edit(&mut self) -> String {
        let header = self.below(HEADERS.len()).min(self.below(HEADERS.len()));
        let [path, other] =
            [(); 2].map(|()| format!("{}/{}", FOLDERS[self.below(FOLDERS.len())], HEADERS[header]));
        match self.below(12) {
            0..=3 => {
                format!("mkdir -p $(dirname {path}) && printf '{}' > {path}", self.text(header))
            }
            4 => format!(
                "test -f {path} && printf '{}' > {path} && touch -d @1000000000 {path}",
                self.text(header)
            ),
            5..=7 => format!("rm {path}"),
            8 | 9 => format!("mv {path} {other}"),
            10 => format!("ln -sfn v{} current", 1 + self.below(2)),
            _ => "mv one spare && mv two one && mv spare two".to_owned(),
        }
    }

    fn text(&mut self, header: usize) -> String {
        let value = format!("#define VALUE {}\\n", 10 + self.below(3));
        let later = HEADERS[..4].get(header + 1 + self.below(2));
        match (self.below(5), later) {
            (0, Some(later)) => format!("#include \"{later}\"\\n"),
            (1, Some(later)) => format!("#include <{later}>\\n"),
            (2, _) => format!(
                "#if __has_include(<probed.h>)\\n#define VALUE 99\\n#else\\n{value}#endif\\n"
            ),
            (3, _) => format!("// A comment.\\n{value}"),
            _ => value,
        }
    }
}
