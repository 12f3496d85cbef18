//! The generated part of `/sys` and `/dev`, as programs see it.

mod common;

use std::fs;

use common::{Running, Sandbox, finish, program};

const DEVICE: &str = "/sys/class/infiniband/ghost0";

/// What a script prints, given that it must not complain either.
fn shell(sandbox: &Sandbox, script: &str) -> String {
    let finished = finish(sandbox.bash(&[], &format!("set -e; {script}")).env("DEVICE", DEVICE));
    assert_eq!(finished.stderr, "", "{finished}");
    finished.success()
}

#[test]
fn bash_and_its_tools_see_the_tree() {
    let cases = [
        ("echo /sys/class/infiniband*", "/sys/class/infiniband /sys/class/infiniband_verbs"),
        ("echo /dev/infini*/*", "/dev/infiniband/uverbs0"),
        ("ls /sys/class/infiniband", "ghost0"),
        ("ls -l /sys/class /dev | grep -c '^d.* infiniband'", "3"),
        ("ls -lR $DEVICE/ | grep -c ' node_guid$'", "1"),
        ("read -r state <$DEVICE/ports/1/state; echo $state", "4: ACTIVE"),
        ("test -L $DEVICE -a -d $DEVICE -a -c /dev/infiniband/uverbs0 && echo yes", "yes"),
        ("stat -c %F /dev/infiniband/uverbs0", "character special file"),
        ("cd $DEVICE/ports; echo $PWD; cat 1/link_layer", "/sys/class/infiniband/ghost0/ports\nInfiniBand"),
        ("cd /sys/class; cat infiniband_verbs/uverbs0/ibdev", "ghost0"),
        ("cat \"$(realpath $DEVICE/../..)/numa_node\" \"$(readlink -f $DEVICE)/node_type\"", "-1\n1: CA"),
        ("find $DEVICE/ -name phys_state", "/sys/class/infiniband/ghost0/ports/1/phys_state"),
        ("find /sys/class -maxdepth 2 -name 'ghost*'", DEVICE),
        ("grep -rl LinkUp $DEVICE/ports", "/sys/class/infiniband/ghost0/ports/1/phys_state"),
        ("ls $DEVICE/device/net $DEVICE/device/infiniband_verbs | grep -v -e : -e '^$'", "uverbs0\nlo"),
        ("cat $DEVICE/ports/1/gid_attrs/{types,ndevs}/0", "IB/RoCE v1\nlo"),
        ("sh -c 'cat $DEVICE/ports/*/pkeys/0'", "0xffff"),
        ("(echo x >$DEVICE/node_desc) 2>&1 | grep -o 'Permission denied'", "Permission denied"),
    ];
    for sandbox in Sandbox::for_each_user() {
        for (script, expected) in cases {
            assert_eq!(shell(&sandbox, script).trim_end(), expected, "{script}");
        }
    }
}

#[test]
fn the_files_agree_with_the_verbs() {
    let sandbox = Sandbox::new();
    let info = shell(&sandbox, "ibv_devinfo -v");
    let field = |name: &str| info.lines().find_map(|line| line.trim().strip_prefix(name)).expect(name).trim();
    let number = |name: &str| field(name).parse::<u32>().unwrap();
    for (file, expected) in [
        ("node_guid", field("node_guid:").to_owned()),
        ("sys_image_guid", field("sys_image_guid:").to_owned()),
        ("fw_ver", field("fw_ver:").to_owned()),
        ("ports/1/lid", format!("{:#x}", number("port_lid:"))),
        ("ports/1/sm_lid", format!("{:#x}", number("sm_lid:"))),
        ("ports/1/cap_mask", field("port_cap_flags:").to_owned()),
        ("ports/1/gids/0", field("GID[  0]:").to_owned()),
    ] {
        assert_eq!(shell(&sandbox, &format!("cat $DEVICE/{file}")), expected + "\n", "{file}");
    }
    assert_eq!([field("active_width:"), field("active_speed:")], ["4X (2)", "25.0 Gbps (32)"]);
    assert_eq!(shell(&sandbox, "cat $DEVICE/ports/1/rate"), "100 Gb/sec (4X EDR)\n");
    for (directory, length) in [("gids", "gid_tbl_len:"), ("pkeys", "pkey_tbl_len:")] {
        let files = shell(&sandbox, &format!("ls $DEVICE/ports/1/{directory}"));
        assert_eq!(files.lines().count().to_string(), field(length));
    }
}

#[test]
fn python_sees_the_tree() {
    let sandbox = Sandbox::new();
    assert_eq!(finish(sandbox.ghostnic(&["run", "python3"]).arg(program("tree.py"))).success(), "1: CA\n");
}

#[test]
fn std_filesystem_sees_the_tree() {
    let sandbox = Sandbox::new();
    let program = sandbox.compile("tree.cpp", &[]);
    assert_eq!(finish(sandbox.ghostnic(&["run"]).arg(program)).success(), "1: CA\n");
}

#[test]
fn c_programs_see_the_tree_however_they_were_built() {
    let sandbox = Sandbox::new();
    for build in [&[][..], &["-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"], &["-fsanitize=address"]]
    {
        let program = sandbox.compile("path_calls.c", &[build, &["-libverbs", "-pthread", "-ldl"]].concat());
        assert_eq!(finish(sandbox.ghostnic(&["run"]).arg(program)).success(), "done\n");
    }
}

#[test]
fn other_paths_are_untouched() {
    let sandbox = Sandbox::new();
    let script = "mkdir -p sys/class/infiniband dev; ls sys/class/infiniband dev; ls /usr/include/infiniband
        ls /sys/class | grep -v infiniband";
    assert_eq!(shell(&sandbox, script), finish(sandbox.command("bash").args(["-c", script])).success());
}

#[test]
fn the_tree_is_made_once_and_only_when_someone_looks() {
    let sandbox = Sandbox::new();
    let trees = || {
        let names = fs::read_dir(sandbox.path("fabric")).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.to_string_lossy().contains("tree")).count()
    };
    shell(&sandbox, "ls / >/dev/null");
    assert_eq!(trees(), 0);

    let script = format!("cat {DEVICE}/ports/1/state");
    let readers: Vec<_> = (0..20).map(|_| Running::start(&mut sandbox.bash(&[], &script))).collect();
    for reader in readers {
        assert_eq!(reader.finish().success(), "4: ACTIVE\n");
    }
    assert_eq!(trees(), 1);
}

/// As when a container mounts the fabric somewhere else.
#[test]
fn the_tree_works_in_a_fabric_that_has_moved() {
    let sandbox = Sandbox::new();
    let script = format!("cat {DEVICE}/node_guid");
    let before = shell(&sandbox, &script);
    fs::rename(sandbox.path("fabric"), sandbox.path("moved")).unwrap();
    assert_eq!(finish(&mut sandbox.bash(&["--fabric", "./moved"], &script)).success(), before);
}
