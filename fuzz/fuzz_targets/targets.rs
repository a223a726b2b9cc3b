//! What parses as an arch, a list of targets or a driver prints as text that means the same.
#![no_main]

use gpu_core::{arch::Arch, join, target::parse_fixed};
use gpu_inspect::{parse_driver, parse_gpus};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(arch) = text.parse::<Arch>() {
        assert_eq!(arch.to_string().parse(), Ok(arch));
    }
    if let Ok(targets) = parse_fixed(text) {
        assert_eq!(parse_fixed(&join(&targets, ";")), Ok(targets));
    }
    let none = || Ok(Vec::new());
    if let Ok(gpus) = parse_gpus(text, none, none) {
        assert_eq!(parse_gpus(&join(&gpus, ","), none, none), Ok(gpus));
    }
    if let Ok(driver) = parse_driver(text) {
        assert_eq!(parse_driver(&driver.to_string()), Ok(driver));
    }
});
