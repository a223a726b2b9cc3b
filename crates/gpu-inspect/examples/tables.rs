//! Prints the tables for the files that it is given. It times the reader without the command.

use gpu_inspect::{InspectRequest, inspect};

fn main() -> gpu_core::Result<()> {
    let paths: Vec<_> = std::env::args_os().skip(1).collect();
    let report = inspect(&paths, InspectRequest::default())?;
    for file in &report.files {
        for row in file.code_rows() {
            println!("{}", row.join("\t"));
        }
        for row in file.gpu_rows() {
            println!("{}", row.join("\t"));
        }
    }
    report.check()
}
