//! Eight processes that are killed, stopped and started again. `programs/survival/soak.c` makes the checks.

use std::env;

use crate::common::{Sandbox, finish};
use crate::{compile, launcher};

fn short_soak(link: &str) {
    let sandbox = Sandbox::unprivileged();
    let program = compile(&sandbox, "soak", &[]);
    finish(launcher(&sandbox, link).arg(program).env("SOAK_KILLS", "50")).success();
}

#[test]
fn local() {
    short_soak("local");
}

#[test]
fn roce() {
    short_soak("roce");
}

#[test]
fn iwarp() {
    short_soak("iwarp");
}

/// `SOAK_SEED` and `SOAK_KILLS` are passed on.
fn long_soak(link: &str) {
    let sandbox = Sandbox::unprivileged();
    let mut command = launcher(&sandbox, link);
    command.arg(compile(&sandbox, "soak", &[])).env("CASE_SECONDS", "3600");
    let output = command.envs(env::vars().filter(|(name, _)| name.starts_with("SOAK_"))).output().unwrap();
    println!("\n{link}\n{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    assert!(output.status.success());
}

#[test]
#[ignore = "takes minutes"]
fn a_thousand_kills_on_local() {
    long_soak("local");
}

#[test]
#[ignore = "takes minutes"]
fn a_thousand_kills_on_roce() {
    long_soak("roce");
}

#[test]
#[ignore = "takes minutes"]
fn a_thousand_kills_on_iwarp() {
    long_soak("iwarp");
}
