//! What devices a program gets, and how they look from outside: `--devices`, `--mount`, `--profile` and `top`.

#[path = "../common/mod.rs"]
mod common;
mod mount;
mod profiles;
mod several;
mod top;

use std::fs;
use std::path::PathBuf;

use common::Sandbox;

const LINKS: [&str; 3] = ["local", "roce", "iwarp"];

/// Builds `programs/FOLDER/NAME.c`.
fn compile(sandbox: &Sandbox, folder: &str, name: &str) -> PathBuf {
    fs::create_dir_all(sandbox.path(folder)).unwrap();
    sandbox.compile(&format!("{folder}/{name}.c"), &["-libverbs", "-lrdmacm", "-lpthread"])
}

/// The first word after each `key:` in the output of `ibv_devinfo`.
fn fields<'a>(output: &'a str, key: &str) -> Vec<&'a str> {
    let values = output.lines().filter_map(|line| line.trim().strip_prefix(key)?.strip_prefix(':'));
    values.filter_map(|value| value.split_whitespace().next()).collect()
}
