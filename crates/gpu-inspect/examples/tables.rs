//! Prints the tables for the files that it is given. It times the reader without the command.

use gpu_inspect::{Request, inspect};

fn main() -> gpu_core::Result<()> {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    let report = inspect(&paths, Request::default())?;
    for file in &report.files {
        file.code_rows().iter().for_each(|row| println!("{}", row.join("\t")));
        file.gpu_rows().iter().for_each(|row| println!("{}", row.join("\t")));
    }
    report.check()
}
