//! Converse programs, built by `pkg-config` alone and started by MPICH's launcher.

mod common;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use common::{Finished, Running, Sandbox, finish, program, reserve_cores, wait_until};

const LINKS: [&str; 3] = ["local", "roce", "iwarp"];
const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

const HEADER: usize = 16;
const SMALL: usize = 2 * KIB;
const MEDIUM: usize = 16 * KIB;
const LONG: usize = 256 * KIB;
const PUT: usize = 512 * KIB;

/// One program, built in a sandbox.
struct Job(Sandbox);

impl Job {
    fn of(name: &str) -> Self {
        Self::build("cc", &program(&format!("converse/{name}.c")))
    }

    fn build(compiler: &str, source: &Path) -> Self {
        let sandbox = Sandbox::new();
        let flags = "-O2 -Wall -Wextra -Werror $(pkg-config --cflags --libs converse) -lm";
        let script = format!("{compiler} -o program \"$SOURCE\" {flags}");
        finish(sandbox.bash(&[], &script).env("SOURCE", source)).success();
        Self(sandbox)
    }

    fn command(&self, link: &str, processors: usize, arguments: &str) -> Command {
        let script = format!("exec mpiexec.mpich -n {processors} ./program {arguments}");
        self.0.bash(&["--isolated", "--link", link], &script)
    }
}

fn run(command: &mut Command) -> Finished {
    let _cores = reserve_cores();
    finish(command)
}

#[track_caller]
fn assert_aborts(finished: Finished, words: &str) {
    assert!(
        !finished.status.success() && finished.stderr.contains(words),
        "expected {words:?} from {finished}"
    );
}

/// What docs/converse.md promises.
fn protocol(size: usize, way: &str, reach: &str, is_eager: bool) -> &'static str {
    let is_copied = reach == "send" && way.starts_with("sync");
    match size {
        ..MEDIUM if is_eager && reach == "send" => "eager-short",
        ..LONG if is_eager && reach == "send" => "eager-long",
        ..SMALL => "inline",
        SMALL..MEDIUM if is_copied => "inline",
        SMALL..MEDIUM => "registered",
        MEDIUM..PUT => "get",
        _ => "put",
    }
}

fn check_forms(job: &Job, link: &str, processors: usize, sizes: &[usize], is_eager: bool, puts: bool) {
    let list: Vec<_> = sizes.iter().map(usize::to_string).collect();
    let mut command = job.command(link, processors, &format!("+persist {MEDIUM} {}", list.join(" ")));
    command.env("CMI_VMI_EAGER_PROTOCOL", u8::from(is_eager).to_string());
    command.env("CMI_VMI_EAGER_LONG_BUFFER_SIZE", LONG.to_string());
    command.env("CMI_VMI_PUT_BOUNDARY", if puts { PUT.to_string() } else { "2g".into() });

    let mut expected = BTreeSet::new();
    for &size in sizes {
        for way in ["sync", "sync-foreign", "async", "async-foreign", "free"] {
            for reach in ["send", "broadcast", "broadcast-all"] {
                let carrier = match protocol(size, way, reach, is_eager) {
                    _ if processors == 1 => "",
                    "put" if !puts => "get",
                    carrier => carrier,
                };
                expected.insert(format!("{size} {way} {reach} {carrier}").trim_end().to_owned());
            }
        }
    }
    let seen: BTreeSet<_> = run(&mut command).success().lines().map(str::to_owned).collect();
    let wrong: Vec<_> = seen.symmetric_difference(&expected).collect();
    assert!(wrong.is_empty(), "{link}, {processors} processors: {wrong:#?}");
}

fn check_every_threshold(link: &str) {
    let job = Job::of("forms");
    let mut sizes = vec![HEADER, HEADER + 1];
    // At 513 bytes, a message begins to be handled in its slot.
    sizes.extend([513, SMALL, MEDIUM, LONG, PUT].into_iter().flat_map(|boundary| [boundary - 1, boundary]));
    for processors in [1, 2, 5, 16] {
        for is_eager in [false, true] {
            check_forms(&job, link, processors, &sizes, is_eager, true);
        }
    }
}

#[test]
fn every_form_takes_its_protocol_on_the_local_link() {
    check_every_threshold("local");
}

#[test]
fn every_form_takes_its_protocol_on_roce() {
    check_every_threshold("roce");
}

#[test]
fn every_form_takes_its_protocol_on_iwarp() {
    check_every_threshold("iwarp");
}

#[test]
fn every_form_carries_64_mib() {
    let job = Job::of("forms");
    let cases = [
        ("local", 1, false),
        ("local", 2, true),
        ("local", 5, true),
        ("local", 16, false),
        ("roce", 2, true),
        ("iwarp", 2, false),
    ];
    for (link, processors, puts) in cases {
        check_forms(&job, link, processors, &[64 * MIB + HEADER], true, puts);
    }
}

#[test]
fn floods_end_and_reductions_add_up() {
    let job = Job::of("scenes");
    for link in LINKS {
        run(job.command(link, 2, "flood").env("CMI_VMI_EAGER_THRESHOLD", "4")).success();
        run(job.command(link, 5, "flood").env("CMI_VMI_PUT_BOUNDARY", "1m")).success();
        run(&mut job.command(link, 7, "broadcast-flood")).success();
        run(&mut job.command(link, 7, "reductions")).success();
        run(job.command(link, 2, "promotion").env("CMI_VMI_EAGER_THRESHOLD", "4")).success();
        run(&mut job.command(link, 4, "first-use")).success();
    }
}

#[test]
fn the_small_calls_of_charms_benchmarks_work() {
    let finished = run(&mut Job::of("scenes").command("local", 3, "trimmings"));
    assert!(finished.status.success() && finished.stderr.contains("processor 2 is done\n"), "{finished}");
}

#[test]
fn no_wait_depends_on_a_call_that_the_program_need_not_make() {
    let job = Job::of("scenes");
    for link in LINKS {
        run(job.command(link, 2, "producer").env("CMI_VMI_PUT_BOUNDARY", "16k")).success();
        run(&mut job.command(link, 6, "unscheduled")).success();
        run(&mut job.command(link, 3, "backlog")).success();
    }
}

/// It sleeps for a minute, so it reserves no cores, and its name starts it while the others have still to run.
#[test]
fn a_busy_receiver_is_waited_for_as_long_as_the_variable_says() {
    let job = Job::of("scenes");
    let impatient = finish(job.command("iwarp", 3, "absence").env("CMI_VMI_CONNECTION_TIMEOUT", "1"));
    assert_aborts(impatient, "lost processor 1: it did not answer within CMI_VMI_CONNECTION_TIMEOUT");
    let waiting = LINKS.map(|link| Running::start(&mut job.command(link, 3, "absence")));
    for running in waiting {
        running.finish().success();
    }
}

#[test]
fn memory_is_bounded_and_registrations_are_kept() {
    let job = Job::of("scenes");
    run(&mut job.command("local", 2, "bounded")).success();
    run(&mut job.command("local", 6, "relay")).success();
    // Here the slow one is two processors below the root's child.
    run(&mut job.command("local", 22, "relay")).success();
    run(&mut job.command("local", 1, "memory")).success();
}

#[test]
fn a_program_runs_alone_or_by_the_launcher_s_port() {
    let job = Job::of("scenes");
    run(&mut job.0.bash(&[], "./program scheduler +p1 -whole -7 -flag rest -real2.5 -text 'two words'"))
        .success();
    run(&mut job.0.bash(&[], "mpiexec.mpich -pmi-port -localhost 127.0.0.1 -n 3 ./program reductions"))
        .success();
}

#[test]
fn the_layer_breaks_no_rule_of_the_verbs_and_fits_a_small_device() {
    let (scenes, forms) = (Job::of("scenes"), Job::of("forms"));
    run(&mut scenes.0.bash(&["--check", "--shake"], "mpiexec.mpich -n 3 ./program flood")).success();
    let script = "mpiexec.mpich -n 2 ./program +persist 0 16 3000 20000";
    run(&mut forms.0.bash(&["--check", "--profile", "minimal"], script)).success();
}

/// Each processor's cluster, and how many messages crossed between clusters in all.
fn clusters(output: &str) -> (Vec<usize>, usize) {
    let numbers = |line: &str| line.split(' ').filter_map(|word| word.parse().ok()).collect::<Vec<usize>>();
    let rows: BTreeSet<_> = output.lines().map(numbers).collect();
    (rows.iter().map(|row| row[1]).collect(), rows.iter().map(|row| row[2]).sum())
}

#[test]
fn groups_with_a_delay_between_them_are_clusters_and_a_broadcast_crosses_once() {
    let job = Job::of("scenes");
    // Nodes get their LIDs in the order in which they first appear.
    let script = r#"set -e
        for node in east west; do "$GHOSTNIC" run --node $node -- ./program memory; done
        export CMI_VMI_PROBE_CLUSTERS=1 CMI_VMI_WAN_LATENCY=5000
        mpiexec.mpich -n 3 "$GHOSTNIC" run --node east --fault delay:time=6ms,peer=3 -- ./program clusters -probe \
            : -n 3 "$GHOSTNIC" run --node west --fault delay:time=6ms,peer=2 -- ./program clusters"#;
    let output = run(job.0.command("bash").args(["-c", script])).success();
    assert_eq!(clusters(&output), (vec![0, 0, 0, 1, 1, 1], 6));
}

#[test]
fn clusters_can_be_named() {
    let script = "mpiexec.mpich -n 7 bash -c 'CMI_VMI_CLUSTER=$((PMI_RANK % 3 * 5)) exec ./program clusters'";
    let job = Job::of("scenes");
    let output = run(&mut job.0.bash(&["--link", "iwarp"], script)).success();
    assert_eq!(clusters(&output), (vec![0, 5, 10, 0, 5, 10, 0], 7 * 2));
}

#[test]
fn a_mistake_aborts_the_job_and_is_named() {
    let job = Job::of("scenes");
    for (mistake, words) in [
        ("processor", "processor 0: CmiSyncSendFn: there is no processor 2"),
        ("negative", "there is no processor -3"),
        ("handler", "processor 1: CsdScheduler: a message of 64 bytes names handler 77"),
        ("short", "the size is 5"),
        ("long", "the size is 65, but the message has only 64 bytes"),
        ("long-sync", "CmiSyncSendFn: the size is 66, but the message has only 64 bytes"),
        ("long-async", "CmiAsyncBroadcastFn: the size is 1048576, but the message has only 64 bytes"),
        ("long-foreign", "the size is 1048576, but the memory at 0x"),
        ("freed", "has been freed"),
        ("allocation", "CmiAlloc: the size is -9"),
        ("stack", "is not from CmiAlloc"),
        ("twice", "has been freed"),
        ("handle", "the communication handle is not from a send"),
        ("abort", "processor 0: the answer is 42\n"),
        ("none +p3", "+p asks for 3 processors, but the job has 2"),
    ] {
        assert_aborts(run(&mut job.command("local", 2, &format!("mistake {mistake}"))), words);
    }
    let unreadable = run(job.command("local", 2, "flood").env("CMI_VMI_PUT_BOUNDARY", "soon"));
    assert_aborts(unreadable, "CMI_VMI_PUT_BOUNDARY is \"soon\"");
    let disagreeing = "flood : -n 1 -env CMI_VMI_MEDIUM_MESSAGE_BOUNDARY 4k ./program flood";
    assert_aborts(run(&mut job.command("local", 1, disagreeing)), "CMI_VMI_MEDIUM_MESSAGE_BOUNDARY=4096");
}

#[test]
fn a_killed_processor_ends_the_job() {
    let (job, _cores) = (Job::of("scenes"), reserve_cores());
    for link in LINKS {
        // Behind a shell that stays, the launcher sees no death, so the other processors have to.
        for words in ["./program death", "bash -c './program death; [ $PMI_RANK != 1 ] || exec sleep 100'"] {
            let start = Instant::now();
            let finished = finish(
                &mut job.0.bash(&["--isolated", "--link", link], &format!("mpiexec.mpich -n 3 {words}")),
            );
            assert!(!finished.status.success() && start.elapsed() < Duration::from_secs(30), "{finished}");
            let pids: Vec<u32> = finished.stdout.lines().filter_map(|line| line.parse().ok()).collect();
            assert_eq!(pids.len(), 3, "{finished}");
            // A zombie has no executable.
            wait_until("the processors are gone", || {
                pids.iter().all(|pid| !PathBuf::from(format!("/proc/{pid}/exe")).exists())
            });
            if words.starts_with("bash") {
                assert_aborts(finished, "lost processor 1");
            }
        }
    }
}

#[test]
fn the_jacobi_example_solves_its_problem() {
    let job =
        Job::build("cc", &Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/converse/jacobi.c"));
    let solve = |link, processors| {
        let output = run(&mut job.command(link, processors, "-size 20")).success();
        output.split_once("processors: ").unwrap().1.to_owned()
    };
    let alone = solve("local", 1);
    for link in LINKS {
        assert_eq!(solve(link, 5), alone);
    }
}

#[test]
fn the_header_serves_cpp() {
    let job = Job::build("c++", &program("converse/ring.cpp"));
    assert_eq!(run(&mut job.command("local", 3, "")).success(), "0 1 2\n");
}
