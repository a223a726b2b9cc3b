//! Says where a program's folder and the paths in its variables are in a bundle.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use gpu_core::Error;

use crate::manifest::DATA;
use crate::{
    cargo_env::{CargoValue, CargoVariable},
    test_build::{BuildOrigin, TestProgram},
};

/// Keeps a path into the workspace only if the bundle has `data` there. Cargo itself and the
/// target folder are never there. Personal variables are dropped.
pub(crate) fn into_bundle(
    program: &mut TestProgram,
    origin: &BuildOrigin,
    data: &BTreeSet<PathBuf>,
) -> Result<(), Error> {
    let carried = |path: &Path| {
        let relative = path.strip_prefix(&origin.root).ok()?;
        let is_carried = data.iter().any(|file| file.starts_with(relative));
        is_carried.then(|| Path::new(DATA).join(relative).components().collect())
    };
    program.folder = program.folder.as_deref().and_then(carried);
    if let Some(runner) = program.runner.first_mut().filter(|it| it.starts_with(&origin.root)) {
        *runner = carried(runner).ok_or_else(|| {
            Error::input(format!("the bundle would lack the target runner {}", runner.display()))
                .hint("add it to `test-files`")
        })?;
    }
    program.cargo.variables.retain(|name, CargoVariable { value, is_personal, .. }| {
        if *is_personal {
            return false;
        }
        let CargoValue::Text(text) = value else { return true };
        let path = Path::new(text);
        if let Some(inside) = carried(path) {
            *value = CargoValue::Carried(inside);
            return true;
        }
        let is_local = ["CARGO", "OUT_DIR", "CARGO_MANIFEST_DIR", "CARGO_MANIFEST_PATH"]
            .contains(&name.as_str())
            || name.starts_with("CARGO_BIN_EXE_")
            || path.starts_with(&origin.root)
            || (path.is_absolute() && origin.is_output(path));
        !is_local
    });
    Ok(())
}

/// Every path that `program` has in its bundle, besides its own file.
pub(crate) fn paths(program: &mut TestProgram) -> Vec<&mut PathBuf> {
    let mut paths: Vec<_> = program.folder.iter_mut().collect();
    paths.extend(&mut program.cargo.library_folders);
    paths.extend(program.runner.first_mut().filter(|runner| runner.starts_with(DATA)));
    for variable in program.cargo.variables.values_mut() {
        if let CargoValue::Carried(path) = &mut variable.value {
            paths.push(path);
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_of_the_building_machine_moves_into_the_bundle_or_is_dropped() {
        let mut program =
            TestProgram { folder: Some("/project/demo".into()), ..TestProgram::default() };
        for (name, text) in [
            ("CARGO", "/bin/cargo"),
            ("CARGO_BIN_EXE_demo", "/built/debug/demo"),
            ("DATA", "/project/demo/data"),
            ("NOT_LISTED", "/project/demo/src"),
            ("PERSONAL", "a token"),
            ("SYSTEM", "/opt/models"),
        ] {
            let variable = CargoVariable {
                value: CargoValue::Text(text.into()),
                force: true,
                is_personal: name == "PERSONAL",
            };
            program.cargo.variables.insert(name.into(), variable);
        }
        let origin = BuildOrigin {
            root: "/project".into(),
            output_folders: vec!["/built".into()],
            ..BuildOrigin::default()
        };
        let mut without_data = program.clone();
        into_bundle(&mut without_data, &origin, &BTreeSet::new()).unwrap();
        assert_eq!(without_data.folder, None);

        into_bundle(&mut program, &origin, &["demo/data/a.bin".into()].into()).unwrap();
        assert_eq!(program.folder, Some("files/demo".into()));
        let values = Vec::from_iter(program.cargo.variables.into_values().map(|it| it.value));
        assert_eq!(
            values,
            [CargoValue::Carried("files/demo/data".into()), CargoValue::Text("/opt/models".into())]
        );
    }
}
