//! What the command says of itself.

use std::fs;

use crate::support::{COMMAND, Run, repository};

fn help(line: &str) -> String {
    let text = Run::new(COMMAND).line(line).arg("-h").env("COLUMNS", "100").ok().stdout;
    text.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn subcommands() -> Vec<String> {
    let text = help("");
    let listed =
        text.lines().skip_while(|it| *it != "Commands:").skip(1).take_while(|it| !it.is_empty());
    let names =
        listed.filter(|it| !it.starts_with("   ")).filter_map(|it| it.split_whitespace().next());
    names.filter(|name| *name != "help").map(str::to_owned).collect()
}

/// With `BLESS=1` it rewrites the page, and still fails so that the change is looked at.
#[test]
fn the_command_reference_is_the_help() {
    const START: &str = "## cargo gpu\n";
    let path = repository().join("docs/reference/commands.md");
    let page = fs::read_to_string(&path).unwrap();
    let mut expected =
        format!("{}{START}\n```text\n{}```\n", page.split(START).next().unwrap(), help(""));
    for name in subcommands() {
        let text = help(&name);
        assert!(text.contains("Example:\n"), "`{name}` has no example");
        expected += &format!("\n## {name}\n\n```text\n{text}```\n");
    }
    if std::env::var_os("BLESS").is_some() {
        fs::write(path, &expected).unwrap();
    }
    assert!(
        page == expected,
        "docs/reference/commands.md is behind `--help`; run this test with BLESS=1"
    );
}

#[test]
fn bash_completes_subcommands_and_their_flags() {
    let offered = |before: &str, word: &str| {
        let script = format!(
            "source <({COMMAND:?} completions bash); set -- $(complete -p cargo-gpu | grep -o '_cargo[^ ]*')\n\
             COMP_WORDS=(cargo-gpu {before} {word}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n\
             $1 cargo-gpu {word} ''; echo -n \"${{COMPREPLY[@]}}\""
        );
        Run::new("bash").arg("-c").arg(script).ok().stdout
    };
    assert_eq!(offered("", "s"), "smoke sanitize sync");
    assert_eq!(offered("", "_"), "");
    assert_eq!(offered("smoke", "--load"), "--load-only");
}

#[test]
fn a_pipe_gets_colour_only_when_asked() {
    let run = |line| {
        Run::new(COMMAND)
            .line("inspect /no/such/file")
            .line(line)
            .without("NO_COLOR")
            .without("CLICOLOR_FORCE")
    };
    run("").exits(2).never_says("\u{1b}");
    run("--color always").exits(2).says("\u{1b}");
}
