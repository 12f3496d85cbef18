//! The JSON fields that `docs/surface` promises.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;

fn collect(value: &Value, path: &str, paths: &mut BTreeSet<String>) {
    for item in value.as_array().into_iter().flatten() {
        collect(item, &format!("{path}[]"), paths);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        collect(field, &path, paths);
        paths.insert(path);
    }
}

/// Checks that `report` has the fields that the file `record` lists, and no others.
#[track_caller]
pub fn assert_fields(record: &str, report: &Value) {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/surface").join(record);
    let recorded: BTreeSet<_> = fs::read_to_string(file).unwrap().lines().map(String::from).collect();
    let mut found = BTreeSet::new();
    collect(report, "", &mut found);
    let (broken, new) = (&recorded - &found, &found - &recorded);
    assert!(
        broken.is_empty() && new.is_empty(),
        "against docs/surface/{record}: broken {broken:?}, new {new:?}"
    );
}
