//! Fills in the workflow's template, and defines the filters that quote its values.

use minijinja::{AutoEscape, Environment, Error, UndefinedBehavior, Value, syntax::SyntaxConfig};

use crate::{
    shell,
    yaml::{self, YamlPosition},
};

const TEMPLATE: &str = concat!(
    include_str!("template/common.j2"),
    include_str!("template/cpu_steps.j2"),
    include_str!("template/header.j2"),
    include_str!("template/cpu_jobs.j2"),
    include_str!("template/gpu_jobs.j2"),
    include_str!("template/result.j2"),
);
/// How far the lines of a step's script are indented.
const SCRIPT_INDENT: usize = 10;

/// An error means a mistake in the template. No value that a user gives can cause one.
pub(super) fn render(values: Value) -> Result<String, Error> {
    let mut engine = Environment::new();
    engine.set_syntax(
        SyntaxConfig::builder()
            .variable_delimiters("<<", ">>")
            .trim_blocks(true)
            .lstrip_blocks(true)
            .keep_trailing_newline(true)
            .build()?,
    );
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    // With escaping on, a macro's output is marked as safe, and so is not quoted again.
    engine.set_auto_escape_callback(|_| AutoEscape::Custom("yaml".into()));
    engine.set_formatter(|output, _, value| {
        Ok(output.write_str(&to_yaml(value, YamlPosition::Block)?)?)
    });

    let safe = Value::from_safe_string;
    engine.add_filter("literal", yaml::literal);
    engine.add_filter("shell", move |word: &str| safe(shell::quote(word)));
    engine.add_filter("flow", move |value: &Value| to_yaml(value, YamlPosition::Flow).map(safe));
    engine.add_filter("block", move |text: &str, indent: usize| safe(yaml::block(text, indent)));
    engine.add_filter("more_lines", move |text: &str| safe(yaml::indented(text, SCRIPT_INDENT)));
    engine.add_filter("script", move |text: &str, exports: &str| safe(script(text, exports)));
    engine.add_filter("unwrap_single", unwrap_single);
    engine.render_str(TEMPLATE, values)
}

fn to_yaml(value: &Value, position: YamlPosition) -> Result<String, Error> {
    match value.as_str() {
        // A macro is called on a line of its own, which has the first indent and the last break.
        Some(text) if value.is_safe() => match text.strip_suffix('\n') {
            Some(lines) => Ok(lines.trim_start_matches(' ').to_owned()),
            None => Ok(text.to_owned()),
        },
        Some(text) => Ok(yaml::scalar(text, position)),
        None if value.is_number() => Ok(value.to_string()),
        None => {
            let items = value.try_iter()?.map(|item| to_yaml(&item, YamlPosition::Flow));
            Ok(format!("[{}]", items.collect::<Result<Vec<_>, _>>()?.join(", ")))
        }
    }
}

/// A user's script as the value of `run:`, after the job's `export` lines.
fn script(text: &str, exports: &str) -> String {
    let mut script = format!("{exports}{}", shell::script(text));
    // With a final line break even one line becomes a block, which needs no quotes.
    if !script.ends_with('\n') {
        script.push('\n');
    }
    yaml::block(&script, SCRIPT_INDENT)
}

/// The only item of a list, or else the list.
fn unwrap_single(list: Value) -> Result<Value, Error> {
    if list.len() == Some(1) { list.get_item_by_index(0) } else { Ok(list) }
}
