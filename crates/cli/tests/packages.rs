//! What `scripts/package` makes, unpacked away from the checkout.

mod common;

use std::path::Path;

use common::pair::run_pair;
use common::{Sandbox, finish, program};

fn shell(sandbox: &Sandbox, script: &str) -> String {
    finish(sandbox.command("bash").args(["-eo", "pipefail", "-c", script])).success()
}

#[test]
fn each_package_serves_programs_and_replaces_no_library() {
    let sandbox = Sandbox::new();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/package");
    finish(sandbox.command(script).args([".", env!("CARGO_BIN_EXE_ghostnic")])).success();
    shell(&sandbox, "dpkg-deb -x *.deb root; mkdir local; tar -xf *.tar.gz -C local --strip-components=1");
    shell(&sandbox, "diff -r --no-dereference root/usr local");
    assert_eq!(
        shell(&sandbox, "ls local/lib | xargs"),
        "ghostnic libconverse.so libconverse.so.1 libvipl.so libvipl.so.1 pkgconfig\n"
    );

    let perftest = |variables: &[(&str, &Path)], words: &[&str]| {
        let [_, report] = run_pair(|| {
            let mut command = sandbox.command("env");
            command.envs(variables.iter().copied()).args(words).args(["ib_write_bw", "-F", "-n", "77"]);
            command
        });
        assert!(report.contains("ghost0") && report.contains(" 77 "), "{report}");
    };
    perftest(&[], &["root/usr/bin/ghostnic", "run", "--require-traffic", "--"]);
    perftest(&[], &["local/bin/ghostnic", "run", "--require-traffic", "--"]);
    perftest(&[("LD_LIBRARY_PATH", &sandbox.path("local/lib/ghostnic"))], &[]);

    let script = format!(
        "export PKG_CONFIG_PATH=local/lib/pkgconfig LD_LIBRARY_PATH=local/lib
         c++ -o ring '{}' $(pkg-config --cflags --libs converse); mpiexec.mpich -n 3 ./ring
         echo 'int main(void) {{ VIP_NIC_HANDLE nic; return VipOpenNic(\"VINIC\", &nic); }}' |
             cc -o open -include vipl.h -xc - $(pkg-config --cflags --libs vipl); ./open",
        program("converse/ring.cpp").display()
    );
    assert_eq!(shell(&sandbox, &script), "0 1 2\n");

    let script = r"zgrep -c 'require\\-traffic' local/share/man/man1/ghostnic-run.1.gz >/dev/null
        . local/share/bash-completion/completions/ghostnic
        COMP_WORDS=(ghostnic run --mo) COMP_CWORD=2; _ghostnic ghostnic --mo run; echo $COMPREPLY";
    assert_eq!(shell(&sandbox, script), "--mount\n");
}
