//! C programs that are built against libvipl, on every link.

mod common;

use std::path::Path;

use common::{Sandbox, finish, program, reserve_cores};

const LINKS: [&str; 3] = ["local", "roce", "iwarp"];

/// Builds `./program` in a new sandbox, with nothing but what `ghostnic run` offers.
fn build(source: &Path) -> Sandbox {
    let sandbox = Sandbox::new();
    let script = r#"cc -Wall -Wextra -Werror -o program "$0" $(pkg-config --cflags --libs vipl)"#;
    finish(sandbox.bash(&[], script).arg(source)).success();
    sandbox
}

/// Each line that the program lists is the arguments of a case.
fn run_cases(name: &str, variants: &[&[&str]]) {
    let sandbox = build(&program(&format!("via/{name}.c")));
    let cases = finish(&mut sandbox.bash(&[], "./program")).success();
    assert!(cases.lines().count() > 1);
    let _cores = reserve_cores();
    for options in variants {
        for case in cases.lines() {
            // One case calls a host that is not there, which no fault may turn into a packet on a real network.
            let script =
                format!("unshare --map-root-user --net sh -c 'ip link set lo up && ./program {case}'");
            finish(sandbox.bash(options, &script).env("GHOSTNIC_ISOLATED", "1")).success();
        }
    }
}

fn run_on_every_link(name: &str) {
    run_cases(name, &LINKS.map(|link| ["--link", link]).each_ref().map(|options| &options[..]));
}

#[test]
fn handles_attributes_and_names() {
    run_on_every_link("objects");
}

#[test]
fn connections() {
    run_on_every_link("connections");
}

#[test]
fn transfers() {
    run_on_every_link("transfers");
}

#[test]
fn transfers_on_a_small_device_and_a_lossy_wire() {
    // It has no inline data, one SGE and no immediate data. The program needs more memory than `minimal` allows.
    let small = r#"{ extends = "minimal", limits = { locked_memory = "1 GiB", max_mr_size = "1 GiB" } }"#;
    run_cases(
        "transfers",
        &[&["--profile", small], &["--link", "roce", "--fault", "drop:rate=1%", "--seed", "1"]],
    );
}

#[test]
fn errors_at_each_reliability_level() {
    run_on_every_link("errors");
}

#[test]
fn the_habits_of_armci() {
    run_on_every_link("armci");
}

#[test]
fn the_example_says_hello() {
    let sandbox = build(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/via/hello.c"));
    for link in LINKS {
        let mut both = sandbox
            .bash(&["--link", link, "--require-traffic"], "./program 'hello, VIA' & ./program && wait $!");
        assert_eq!(finish(&mut both).success(), "hello, VIA\n");
    }
}

#[test]
fn the_library_exports_the_41_calls_of_its_header_and_nothing_else() {
    let script = r#"
        cd "$(pkg-config --variable=pcfiledir vipl)"
        diff <(nm -D --defined-only -j libvipl.so | sort) <(sed -n 's/^VIP_RETURN \(\w*\).*/\1/p' vipl.h | sort) &&
        c++ -Wall -Wextra -Werror -pedantic -fsyntax-only -x c++ vipl.h && grep -c '^VIP_RETURN' vipl.h"#;
    assert_eq!(finish(&mut Sandbox::new().bash(&[], script)).success(), "41\n");
}
