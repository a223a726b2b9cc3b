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

#[test]
fn each_subcommand_has_an_example_and_a_line_in_the_manual() {
    let page = fs::read_to_string(repository().join("docs/reference/commands.md")).unwrap();
    let first_cells = page.lines().filter_map(|row| row.split('|').nth(1));
    let listed: String = first_cells.collect();
    let names = subcommands();
    assert!(!names.is_empty(), "the help lists no subcommand");
    for name in names {
        assert!(help(&name).contains("Example:\n"), "`{name}` has no example");
        assert!(listed.contains(&format!("`{name}`")), "commands.md does not list `{name}`");
    }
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
