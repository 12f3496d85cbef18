//! Faults, variables and profiles. Letter case and the ends of lines make no difference to any.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ghostnic_diagnose::fault::Fault;
use ghostnic_diagnose::profile::Profile;
use ghostnic_engine::{FabricChoice, Settings, variables};
use ghostnic_fuzz::Input;
use ghostnic_verbs::Protocol;

use crate::{file_with, sentences};

const FAULT: [&str; 5] = [
    "drop:|corrupt:|delay:|limit:|port-down:|fail-wr:|fail-call:|fail-device:||",
    "rate=|peer=|device=|after=|for=|time=|nth=|status=|name=|errno=",
    "1|0.5|100|0x10|1e9|18446744073709551615|10.0.0.2|[::1]|ghost0|flushed|ibv_reg_mr|rdma_accept|enomem",
    "|%|us|s|years|gbit|kbit/s",
    ",|;| |\n",
];
const PROFILE: [&str; 5] = [
    "limits.|features.||[limits]\n|[features]\n",
    "version|extends|max_qp|max_sge|max_srq|max_mr_size|locked_memory|active_mtu|atomics|xrc",
    " = ",
    "0|1|1024|-1|0xffffffffffffffff|true|false|'unlimited'|'64 KiB'|'minimal'|'text'|{}|[]",
    "\n|,",
];

/// What the faults do, without the text that they keep for messages.
fn effects(text: &str) -> Option<Vec<String>> {
    let faults = Fault::list(text).inspect_err(|error| assert!(!error.to_string().contains('\n'))).ok()?;
    let effect = |fault: &Fault| {
        let fits = [Protocol::InfiniBand, Protocol::Roce, Protocol::Iwarp]
            .map(|protocol| fault.check(protocol, &["ghost0"]).is_ok());
        format!("{} {fits:?}", format!("{fault:?}").split_once("\", effect: ").unwrap().1)
    };
    Some(faults.iter().map(effect).collect())
}

pub fn faults(input: Input) {
    let text = sentences(input, &FAULT);
    let once = effects(&text);
    let twice = format!("\r\n {};{text}\r\n", text.to_ascii_uppercase());
    assert_eq!(effects(&twice), once.map(|once| [&once[..], &once].concat()));
}

pub fn settings(mut input: Input) {
    use variables::*;
    let name = input.one_of(&[CHECK, DEVICES, FABRIC, FAULT_START, LINK, NODE, SEED, SHAKE, TIERS]);
    let read = |value: &[u8]| {
        let settings =
            Settings::from_variables(|asked| (asked == name).then(|| OsStr::from_bytes(value).into()))
                .ok()?;
        let Settings { fabric, link, node, devices, tiers, check, .. } = settings;
        // A name must not lead out of the directory of fabrics. A path keeps its letter case.
        let named = matches!(fabric, FabricChoice::Named(_)).then(|| fabric.directory());
        assert!(
            named.as_ref().is_none_or(|path| path.parent() == FabricChoice::default().directory().parent())
        );
        Some(format!("{:?}", (named, link, node, devices, tiers, check)))
    };
    let value = sentences(input, &["|local|roce|iwarp|ring|attach|map|on|false|0x|16|.|/|,"]);
    let value = value.as_bytes();
    assert_eq!(read(value), read(&[b" ", &value.to_ascii_uppercase()[..], b"\r\n"].concat()));
}

/// A profile that loads prints as what loads the same, which is how it reaches a child.
fn load(choice: impl AsRef<OsStr>) -> Option<Profile> {
    let profile = Profile::load(choice.as_ref()).map_err(|error| error.to_string()).ok()?;
    assert_eq!(Profile::load(profile.to_string().as_ref()).ok(), Some(profile));
    Some(profile)
}

pub fn profile(mut input: Input) {
    let is_inline = input.any();
    // With no slash and no escape, `extends` cannot name a file elsewhere.
    let text = sentences(input, &PROFILE).replace(['/', '\\'], "");
    if is_inline {
        assert_eq!(load(format!("{{{text}}}")), load(format!(" {{ {text}}}\n")));
    } else {
        let retyped = text.replace("\r\n", "\n").replace('\n', "\r\n").to_ascii_uppercase();
        assert_eq!(load(file_with(text.as_bytes())), load(file_with(retyped.as_bytes())));
    }
}

/// Real output, with some lines moved, lost or given other values.
pub fn devinfo(mut input: Input) {
    let sample = input.one_of(&[
        include_str!("../../../crates/diagnose/tests/profiles/rxe.txt"),
        include_str!("../../../crates/diagnose/tests/profiles/siw.txt"),
    ]);
    let mut lines: Vec<String> = sample.lines().map(Into::into).collect();
    for _ in 0..input.below(6) {
        let (from, to) = (input.below(lines.len()), input.below(lines.len()));
        let key = lines[from].split(':').next().unwrap_or_default();
        lines[to] = format!("{key}:{}", String::from_utf8_lossy(input.bytes(24)));
    }
    let retyped = lines.join("\r\n\r\n").replace('\t', "  ").to_ascii_uppercase();
    assert_eq!(load(file_with(lines.join("\n").as_bytes())), load(file_with(retyped.as_bytes())));
}
