//! The C programs of the other links, and one for the shared port, without privilege and with no interface.

use crate::LINK;
use crate::common::{Sandbox, finish, reserve_cores};

fn cases_pass(name: &str) {
    let sandbox = Sandbox::unprivileged();
    let program =
        sandbox.compile(&format!("{name}.c"), &["-O1", "-libverbs", "-lrdmacm", "-lpthread", "-ldl"]);
    let _cores = reserve_cores();
    let mut command = sandbox.ghostnic(&["run", "--link", LINK, "--isolated", "--require-traffic", "--"]);
    finish(command.arg(program).env("CASE_SECONDS", "60")).success();
}

#[test]
fn cases_from_bug_reports() {
    cases_pass("verbs/reported");
}

#[test]
fn processes_share_the_port() {
    cases_pass("verbs/shared_port");
}

#[test]
fn the_last_message_is_acknowledged() {
    cases_pass("verbs/last_words");
}

#[test]
fn handshakes() {
    cases_pass("cm/handshakes");
}

#[test]
fn teardown_and_migration() {
    cases_pass("cm/teardown");
}

#[test]
fn peers_in_other_processes() {
    cases_pass("cm/processes");
}

#[test]
fn endpoints_and_datagrams() {
    cases_pass("cm/endpoints");
}
