//! `ghostnic run` and `ghostnic env`: options, variables, refusals and the unpacked library.

mod common;

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Running, Sandbox, finish};

/// The two ways of running a command: by becoming it, and by waiting for it.
const MODES: [&[&str]; 2] = [&[], &["--isolated"]];

const PRINT_FABRIC: &str = r#"printf %s "$GHOSTNIC_FABRIC""#;

/// Runs a program that needs the device, and returns the library that it was given.
fn library_used(command: &mut Command) -> PathBuf {
    let script = r#"ibv_devices | grep -q ghost0 && printf %s "$LD_PRELOAD""#;
    finish(command.args(["run", "--", "sh", "-c", script])).success().into()
}

fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn arguments_streams_and_exit_status_pass_through() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("input"), "in\n").unwrap();
    for mode in MODES {
        let mut command = sandbox.bash(mode, r#"cat; printf '[%s]' "$@"; echo err >&2; exit 37"#);
        command.args(["bash", "--isolated", "", "a b", "--"]).arg(OsStr::from_bytes(b"\xff"));
        let finished = finish(command.stdin(fs::File::open(sandbox.path("input")).unwrap()));
        assert_eq!(finished.status.code(), Some(37), "{finished}");
        assert_eq!(finished.stdout, "in\n[--isolated][][a b][--][\u{fffd}]");
        assert_eq!(finished.stderr, "err\n");
    }
}

#[test]
fn options_end_at_the_command_even_without_dashes() {
    let finished = finish(&mut Sandbox::new().ghostnic(&["run", "echo", "--isolated", "--nonsense"]));
    assert_eq!(finished.success(), "--isolated --nonsense\n");
}

#[test]
fn a_plain_run_becomes_the_command() {
    let sandbox = Sandbox::new();
    let running = Running::start(&mut sandbox.bash(&[], "echo $$"));
    let pid = running.pid();
    assert_eq!(running.finish().success(), format!("{pid}\n"));
}

#[test]
fn no_descriptor_leaks_into_the_command() {
    let sandbox = Sandbox::new();
    let bare = finish(sandbox.command("ls").arg("/proc/self/fd")).success();
    let options = ["run", "--isolated", "--require-traffic", "--", "ls", "/proc/self/fd"];
    assert_eq!(finish(&mut sandbox.ghostnic(&options)).stdout, bare);
}

#[test]
fn mistakes_on_the_command_line_get_one_line() {
    let sandbox = Sandbox::new();
    let cases: [(&[&str], &[&str]); 10] = [
        (&[], &["ghostnic run -- COMMAND"]),
        (&["runn"], &["'runn'", "'run'", "--help"]),
        (&["run"], &["no command", "ghostnic run --"]),
        (&["run", "--isolated", "--"], &["no command"]),
        (&["run", "--nonsense", "--", "true"], &["'--nonsense'", "--help"]),
        (&["run", "--isolate", "--", "true"], &["'--isolate'", "'--isolated'"]),
        (&["run", "--fabric"], &["--fabric", "value is required"]),
        (&["run", "--fabric", "a", "--isolated", "--", "true"], &["--fabric", "--isolated"]),
        (&["env", "extra"], &["'extra'"]),
        (&["env", "--require-traffic"], &["ghostnic run --require-traffic"]),
    ];
    for (arguments, words) in cases {
        finish(&mut sandbox.ghostnic(arguments)).refusal(125, words);
    }
}

#[test]
fn bad_variables_get_one_line() {
    let sandbox = Sandbox::new();
    for name in ["GHOSTNIC_TIERS", "GHOSTNIC_ISOLATED", "GHOSTNIC_REQUIRE_TRAFFIC"] {
        finish(sandbox.bash(&[], "true").env(name, "perhaps")).refusal(125, &[name, "perhaps"]);
    }
}

#[test]
fn a_command_that_cannot_start_gets_the_shells_statuses() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("text"), "").unwrap();
    for mode in MODES {
        let run = |program| finish(sandbox.ghostnic(&["run"]).args(mode).args(["--", program]));
        run("no-such\nprogram").refusal(127, &["no-such", "not found", "PATH"]);
        run("./text").refusal(126, &["./text", "Permission denied"]);
    }
}

#[test]
fn an_unusable_fabric_gets_one_line_and_the_command_does_not_run() {
    let sandbox = Sandbox::unprivileged();
    fs::write(sandbox.path("file"), "").unwrap();
    finish(sandbox.command("mkdir").args(["-m", "777", "open"])).success();
    for fabric in ["./file", "./file/below", "./open", "/usr", "/usr/ghostnic-fabric"] {
        let finished = finish(&mut sandbox.bash(&["--fabric", fabric], "echo ran"));
        assert_eq!(finished.stdout, "");
        finished.refusal(125, &[fabric.trim_start_matches('.')]);
    }
}

#[test]
fn a_relative_fabric_is_made_absolute() {
    let sandbox = Sandbox::new();
    let by_option = finish(&mut sandbox.bash(&["--fabric", "./here"], PRINT_FABRIC)).success();
    let by_variable = finish(sandbox.bash(&[], PRINT_FABRIC).env("GHOSTNIC_FABRIC", "./here")).success();
    assert_eq!(
        [Path::new(&by_option), Path::new(&by_variable)],
        [sandbox.path("here"), sandbox.path("here")]
    );
}

#[test]
fn options_override_variables() {
    let sandbox = Sandbox::new();
    let fabric = |options: &[&str], isolated: &str| {
        PathBuf::from(
            finish(sandbox.bash(options, PRINT_FABRIC).env("GHOSTNIC_ISOLATED", isolated)).success(),
        )
    };
    assert_eq!(fabric(&[], "0"), sandbox.path("fabric"));
    assert_eq!(fabric(&["--fabric", "./other"], "1"), sandbox.path("other"));
    for isolated in [fabric(&[], " True "), fabric(&["--isolated"], "0")] {
        assert!(isolated.is_absolute() && !isolated.exists(), "{}", isolated.display());
    }
}

#[test]
fn the_users_values_are_kept_and_nesting_adds_nothing() {
    let sandbox = Sandbox::new();
    let print = r#"printenv LD_LIBRARY_PATH LD_PRELOAD ASAN_OPTIONS VALGRIND_OPTS GHOSTNIC_FABRIC"#;
    let script = format!(r#"{print}; "$GHOSTNIC" run -- "$GHOSTNIC" run -- {print}"#);
    let mut command = sandbox.bash(&[], &script);
    command.env("LD_LIBRARY_PATH", "/one::/t wo").env("LD_PRELOAD", "libm.so.6 libdl.so.2");
    command.env("VALGRIND_OPTS", "-q");
    let output =
        finish(command.env("ASAN_OPTIONS", "detect_leaks=0").env("GHOSTNIC_ISOLATED", "1")).success();

    let lines: Vec<_> = output.lines().collect();
    let (outer, inner) = lines.split_at(5);
    assert_eq!(outer, inner);
    let directory = outer[0].strip_suffix(":/one::/t wo").unwrap();
    assert_eq!(outer[1], format!("{directory}/libibverbs.so.1:libm.so.6:libdl.so.2"));
    assert_eq!(outer[2], "detect_leaks=0:verify_asan_link_order=0");
    assert_eq!(outer[3], format!("-q --memcheck:suppressions={directory}/valgrind.supp"));
}

#[test]
fn an_empty_search_path_does_not_become_the_working_directory() {
    let printed =
        finish(Sandbox::new().bash(&[], "printenv LD_LIBRARY_PATH").env("LD_LIBRARY_PATH", "")).success();
    assert!(!printed.contains(':'), "{printed}");
}

#[test]
fn env_gives_a_shell_the_device_and_keeps_text_as_text() {
    let sandbox = Sandbox::new();
    let awkward = "it's $(touch hit) `touch hit` \"\\\n;*";
    let script = r#"eval "$("$GHOSTNIC" env --fabric "./$1")" && ibv_devices | grep -q ghost0 &&
        printf '%s|%s' "$GHOSTNIC_FABRIC" "${LD_LIBRARY_PATH#*:}""#;
    let mut shell = sandbox.command("sh");
    shell.args(["-c", script, "sh", awkward]).env("LD_LIBRARY_PATH", awkward);
    assert_eq!(finish(&mut shell).success(), format!("{}|{awkward}", sandbox.path(awkward).display()));
    assert!(!sandbox.path("hit").exists());
}

#[test]
fn env_isolated_names_a_fresh_fabric_that_later_runs_share() {
    let sandbox = Sandbox::new();
    let script = r#"eval "$("$GHOSTNIC" env)" && echo "$GHOSTNIC_FABRIC" &&
        "$GHOSTNIC" run -- printenv GHOSTNIC_FABRIC && rm -r "$GHOSTNIC_FABRIC""#;
    let session =
        || finish(sandbox.command("sh").args(["-c", script]).env("GHOSTNIC_ISOLATED", "1")).success();
    let (first, second) = (session(), session());
    assert_ne!(first, second);
    let (exported, joined) = first.trim_end().split_once('\n').unwrap();
    assert_eq!(exported, joined);
}

#[test]
fn twenty_first_runs_at_once_unpack_one_library() {
    let sandbox = Sandbox::new();
    let script = r#"ibv_devices | grep -q ghost0 && printf %s "$LD_LIBRARY_PATH""#;
    let runs: Vec<_> = (0..20).map(|_| Running::start(&mut sandbox.bash(&[], script))).collect();
    let directories: Vec<_> = runs.into_iter().map(|run| run.finish().success()).collect();

    let cache = sandbox.path(".cache/ghostnic");
    let [name] = &names_in(&cache)[..] else { panic!("{:?}", names_in(&cache)) };
    assert!(directories.iter().all(|directory| Path::new(directory) == cache.join(name)), "{directories:?}");
    let files = "converse.h converse.pc libconverse.so libconverse.so.1 libibumad.so libibumad.so.3 \
                 libibverbs.so libibverbs.so.1 librdmacm.so librdmacm.so.1 libvipl.so libvipl.so.1 \
                 valgrind.supp vipl.h vipl.pc";
    assert_eq!(names_in(&cache.join(name)).join(" "), files);
}

#[test]
fn the_library_is_unpacked_once_and_mended_if_damaged() {
    let sandbox = Sandbox::new();
    let unpack = || library_used(sandbox.ghostnic(&[]).env("XDG_CACHE_HOME", sandbox.path("xdg")));
    let library = unpack();
    assert!(library.starts_with(sandbox.path("xdg/ghostnic")), "{}", library.display());
    let inode = library.metadata().unwrap().ino();
    assert_eq!(unpack().metadata().unwrap().ino(), inode);

    let content = fs::read(&library).unwrap();
    let alias = library.with_file_name("librdmacm.so.1");
    fs::remove_file(&alias).unwrap();
    fs::remove_file(&library).unwrap();
    fs::write(&library, &content[..100]).unwrap();
    unpack();
    assert!(fs::read(alias).unwrap() == content);
}

#[test]
fn an_unfit_home_is_passed_over() {
    let sandbox = Sandbox::unprivileged();
    finish(sandbox.command("mkdir").args(["with space", "with:colon", "open", "read-only", "tmp"])).success();
    fs::set_permissions(sandbox.path("open"), Permissions::from_mode(0o777)).unwrap();
    fs::set_permissions(sandbox.path("read-only"), Permissions::from_mode(0o555)).unwrap();
    for home in ["with space", "with:colon", "open", "read-only", "missing"].map(|home| sandbox.path(home)) {
        let library =
            library_used(sandbox.ghostnic(&[]).env("HOME", &home).env("TMPDIR", sandbox.path("tmp")));
        assert!(library.starts_with(sandbox.path("tmp")), "{}", library.display());
        assert!(!home.join(".cache").exists(), "{}", home.display());
    }
    let library = library_used(sandbox.ghostnic(&[]).env_remove("HOME").env("TMPDIR", sandbox.path("tmp")));
    assert!(library.starts_with(sandbox.path("tmp")), "{}", library.display());
}

#[test]
fn a_cache_that_others_can_write_is_not_used() {
    let sandbox = Sandbox::new();
    let unpack = || library_used(sandbox.ghostnic(&[]).env("TMPDIR", sandbox.path("")));
    let first = unpack();
    fs::set_permissions(first.parent().unwrap(), Permissions::from_mode(0o775)).unwrap();
    assert_ne!(unpack(), first);
}

#[test]
fn root_keeps_out_of_another_users_home() {
    let [root, other] = &Sandbox::for_each_user()[..] else {
        return eprintln!("skipped: only root can be two users");
    };
    let library = library_used(root.ghostnic(&[]).env("HOME", other.path("")).env("TMPDIR", root.path("")));
    assert!(library.starts_with(root.path("")), "{}", library.display());
    assert!(!other.path(".cache").exists());
}
