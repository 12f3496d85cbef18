//! `explain` and `check`, whose reports go to standard error.

use std::process::Command;
use std::{env, mem, thread};

use ghostnic::{Access, Device, Result};

use crate::rig::{LINKS, Rig, eventually};

const IN_CHILD: &str = "DIAGNOSIS_TEST_CHILD";

/// Runs the calling test again, in a process that does `scenario` on each link. Returns its standard error.
fn reports_of(scenario: fn(Rig) -> Result<()>) -> Option<String> {
    if env::var_os(IN_CHILD).is_some() {
        for link in LINKS {
            scenario(Rig::new(Device::builder().link(link).explain(true).check(true)).unwrap()).unwrap();
        }
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output =
        child.args(["--exact", thread::current().name().unwrap()]).env(IN_CHILD, "1").output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    Some(stderr)
}

#[track_caller]
fn assert_lines(reports: &str, times: usize, words: &[&str]) {
    let found = reports.lines().filter(|line| words.iter().all(|word| line.contains(word))).count();
    assert_eq!(found, times, "lines with {words:?} in:\n{reports}");
}

#[test]
fn failures_are_explained() {
    fn scenario(rig: Rig) -> Result<()> {
        assert!(rig.client.pair().sends(u32::MAX).build().is_err());
        let (client, server) = rig.pairs()?;
        let (ours, theirs) = (
            rig.client.domain.create_region(64, Access::LOCAL)?,
            rig.server.domain.create_region(64, Access::REMOTE_WRITE)?,
        );
        client.read(ours.slice(..), theirs.remote()).post(3)?;
        assert!(rig.client.next().check().is_err());
        drop((client, server));
        Ok(())
    }
    let Some(reports) = reports_of(scenario) else { return };
    assert_lines(&reports, LINKS.len(), &["max_send_wr is 4294967295", "at scenario (diagnosis.rs:"]);
    assert_lines(
        &reports,
        LINKS.len(),
        &["read with wr_id 3 failed", "peer qp", "add IBV_ACCESS_REMOTE_READ"],
    );
}

#[test]
fn misuse_is_counted_each_time_and_reported_once() {
    fn scenario(rig: Rig) -> Result<()> {
        let (client, server) = rig.pairs()?;
        let region = rig.client.domain.create_region(64, Access::LOCAL)?;
        for (errors, is_patient) in [(0, true), (1, false), (2, false)] {
            server.post_receive(rig.server.domain.create_buffer(64)?, 0)?;
            client.send(region.slice(..)).post(5)?;
            eventually(|| !is_patient || rig.client.queue.poll().is_some());
            region.write_at(0, &[errors + 1]);
            if !is_patient {
                assert_eq!(rig.client.success().id(), 5);
            }
            assert_eq!(rig.client.device().check_errors(), u64::from(errors));
        }
        mem::forget(rig.client.domain.create_region(64, Access::LOCAL)?);
        Ok(())
    }
    let Some(reports) = reports_of(scenario) else { return };
    let place = "at scenario (diagnosis.rs:";
    assert_lines(&reports, 1, &["error: the program changed the buffer of the send with wr_id 5", place]);
    assert_lines(&reports, 1, &["warning: a memory region was left at exit", place]);
}
