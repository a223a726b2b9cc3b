//! Any bytes give a report or an input error.
#![no_main]

use std::io::Cursor;

use gpu_core::{ErrorKind, arch::Sm};
use gpu_inspect::{InspectReport, InspectRequest, read};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match read("input", Cursor::new(bytes)) {
        Ok(contents) => {
            for part in contents.parts.iter().filter(|part| !part.zipped) {
                for container in &part.containers {
                    assert!(container.bytes.end <= bytes.len() as u64);
                }
            }
            let request = InspectRequest { gpus: vec![Sm(90)], ..Default::default() };
            let report = InspectReport::new(vec![contents], request);
            let file = &report.files[0];
            let runs = file.gpus.first().is_some_and(|gpu| gpu.verdict.runs());
            assert_eq!(report.check().is_ok(), runs);
            assert_eq!(file.code_rows().is_empty(), file.contents.parts.is_empty());
            assert_eq!(file.gpu_rows().len(), file.gpus.len());
        }
        Err(error) => assert!(error.kind == ErrorKind::Input && error.hint.is_some(), "{error}"),
    }
});
