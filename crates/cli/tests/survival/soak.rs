//! Eight processes that are killed, stopped and started again. `programs/survival/soak.c` makes the checks.

use std::env;

use crate::common::{Sandbox, finish};
use crate::{LINKS, compile, launcher};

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
#[test]
#[ignore = "takes minutes"]
fn a_thousand_kills_on_each_link() {
    for link in LINKS {
        let sandbox = Sandbox::unprivileged();
        let mut command = launcher(&sandbox, link);
        command.arg(compile(&sandbox, "soak", &[])).env("CASE_SECONDS", "3600");
        println!("\n{link}");
        assert!(
            command
                .envs(env::vars().filter(|(name, _)| name.starts_with("SOAK_")))
                .status()
                .unwrap()
                .success()
        );
    }
}
