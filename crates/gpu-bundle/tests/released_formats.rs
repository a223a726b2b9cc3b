//! A bundle of each release opens whole. The manifests are as those releases wrote them, and are
//! named by their commits. The files that they list are large programs, so stand-ins take their place.

use std::path::Path;

use gpu_bundle::Bundle;
use gpu_core::digest::Digest;
use gpu_host::files;
use gpu_process::Cancel;
use serde_json::Value;

const MANIFESTS: [&str; 2] =
    [include_str!("manifests/7b819fc.json"), include_str!("manifests/87e8abd.json")];

fn unpack(manifest: &mut Value, root: &Path) {
    let write = |file: &str, text: &str| {
        files::write_atomically(&root.join(file), text.as_bytes()).unwrap()
    };
    for (file, digest) in manifest["files"].as_object_mut().unwrap() {
        write(file, file);
        *digest = Digest::new(file).to_string().into();
    }
    write("bundle.json", &manifest.to_string());
    write("bundle.sha256", &format!("{}  bundle.json\n", Digest::new(manifest.to_string())));
}

/// Today's value has all of the stored one, and may have more keys.
#[track_caller]
fn assert_kept(stored: &Value, today: &Value) {
    match (stored, today) {
        (Value::Object(stored), _) => {
            stored.iter().for_each(|(key, it)| assert_kept(it, &today[key]))
        }
        (Value::Array(stored), Value::Array(today)) => {
            assert_eq!(stored.len(), today.len());
            stored.iter().zip(today).for_each(|(stored, today)| assert_kept(stored, today));
        }
        _ => assert_eq!(stored, today),
    }
}

#[test]
fn nothing_that_a_release_stored_is_lost() {
    for text in MANIFESTS {
        let (folder, mut stored) = (tempfile::tempdir().unwrap(), text.parse().unwrap());
        unpack(&mut stored, folder.path());
        let bundle = Bundle::open(folder.path(), &Cancel::default()).unwrap();
        assert_eq!(bundle.min_driver.to_string(), stored["min-driver"]);
        assert_eq!(bundle.glibc.unwrap().to_string(), stored["glibc"]);

        let build = serde_json::to_string(&bundle.build).unwrap();
        let build = build.replace(&format!("{}/", bundle.root.display()), "");
        let about_the_bundle = ["format", "platform", "min-driver", "glibc", "files"];
        stored.as_object_mut().unwrap().retain(|key, _| !about_the_bundle.contains(&key.as_str()));
        assert_kept(&stored, &build.parse().unwrap());
    }
}
