use std::fs;

use ghostnic_verbs::Features;

use super::*;

const VERSION_1: &str = include_str!("../../tests/profiles/version-1.toml");
/// What `ibv_devinfo -v` prints on Linux 6.12.
const RXE: &str = include_str!("../../tests/profiles/rxe.txt");
const SIW: &str = include_str!("../../tests/profiles/siw.txt");

fn read(contents: impl AsRef<[u8]>) -> Result<Profile, ProfileError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    Profile::load(file.path().as_os_str())
}

fn named(name: &str) -> Profile {
    Profile::load(name.as_ref()).unwrap()
}

#[track_caller]
fn refused(outcome: Result<Profile, ProfileError>, words: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "expected {words:?} in: {message}");
}

#[test]
fn the_first_format_keeps_its_meaning() {
    let limits = Limits {
        queue_pairs: 100,
        requests_per_queue: 101,
        sges: 2,
        read_sges: 3,
        inline_bytes: 102,
        incoming_reads: 4,
        outgoing_reads: 5,
        message_bytes: 1 << 20,
        completion_queues: 103,
        completions_per_queue: 1004,
        completion_vectors: 6,
        domains: 105,
        regions: 106,
        region_bytes: u64::MAX,
        locked_bytes: 65_536,
        windows: 107,
        device_memory_bytes: 256,
        address_handles: 108,
        shared_queues: 109,
        requests_per_shared_queue: 110,
        shared_queue_sges: 7,
        multicast_groups: 111,
        members_per_group: 112,
        lacks: Features::XRC | Features::INVALIDATION,
    };
    assert_eq!(read(VERSION_1).unwrap(), Profile { limits, mtu: Mtu::Bytes2048 });
}

#[test]
fn a_profile_survives_being_passed_on() {
    for profile in BUILT_IN.map(|(name, _)| named(name)).into_iter().chain([read(VERSION_1).unwrap()]) {
        assert_eq!(named(&profile.to_string()), profile);
    }
    assert_eq!(named(" Soft_RoCE\r\n").to_string(), "soft-roce");
}

#[test]
fn case_spaces_line_ends_and_encodings_make_no_difference() {
    for text in [VERSION_1, RXE] {
        let utf_16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let variants: [Vec<u8>; 7] = [
            text.to_uppercase().into(),
            text.replace('\n', " \r\n\r\n  ").into(),
            text.replace('\n', "\r").into(),
            text.replace('\t', "\u{a0} ").replace(" = ", "\u{a0}=").replace("max_", "max-").into(),
            format!("\u{feff}{text}").into(),
            [b"# caf\xe9\n", text.as_bytes()].concat(),
            utf_16,
        ];
        variants.iter().for_each(|variant| assert_eq!(read(variant).unwrap(), read(text).unwrap()));
    }
}

#[test]
fn the_software_profiles_are_what_linux_prints() {
    for (name, output) in [("soft-roce", RXE), ("soft-iwarp", SIW)] {
        let mut printed = read(output).unwrap();
        printed.limits.inline_bytes = named(name).limits.inline_bytes;
        assert_eq!(printed, named(name));
    }
}

#[test]
fn limits_above_ours_are_lowered() {
    let Limits { queue_pairs, message_bytes, address_handles, .. } =
        read(RXE.replace("32767", "-1")).unwrap().limits;
    assert_eq!([queue_pairs, message_bytes, address_handles], [1 << 17, 1 << 30, i32::MAX as u32]);
}

#[test]
fn of_several_devices_and_ports_the_first_active_counts() {
    let [rxe, siw] = [RXE, SIW].map(|output| read(output).unwrap());
    let down = |output: &str| output.replace("PORT_ACTIVE (4)", "PORT_DOWN (1)");
    assert_eq!(read(format!("$ ibv_devinfo -v\n{RXE}{SIW}$ ")).unwrap(), rxe);
    assert_eq!(read(down(RXE) + SIW).unwrap(), siw);
    assert_eq!(read(down(RXE) + &down(SIW)).unwrap(), rxe);
    let second_port = RXE[RXE.find("\t\tport:").unwrap()..].replace("1024 (3)", "2048 (4)");
    assert_eq!(read(down(RXE) + &second_port).unwrap().mtu, Mtu::Bytes2048);
    assert_eq!(read(RXE.to_owned() + &second_port).unwrap().mtu, Mtu::Bytes1024);
}

#[test]
fn the_lines_of_a_big_card_are_understood() {
    let card = RXE
        .replace(
            "\ttag matching not supported",
            "\tmax_sge:\t1\n\tmaximum available device memory:\t131072Bytes",
        )
        .replace("general_odp_caps:", "general_odp_caps:\n\t\tODP_SUPPORT")
        .replace("completion_timestamp_mask not supported", "completion timestamp_mask:\t0x7fffffffffffffff");
    let limits = read(card).unwrap().limits;
    assert_eq!((limits.sges, limits.device_memory_bytes), (32, 131_072));
    assert_eq!(limits.lacks, Features::XRC | Features::IMPLICIT_ODP);
}

#[test]
fn a_file_extends_another_beside_it() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name, text| fs::write(directory.path().join(name), text).unwrap();
    let load = |name| Profile::load(directory.path().join(name).as_os_str());
    write("Cluster.txt", RXE);
    write("tight.toml", "EXTENDS = 'Cluster.txt'\nlimits.locked_memory = '8 MB'");
    let Limits { sges, locked_bytes, .. } = load("tight.toml").unwrap().limits;
    assert_eq!((sges, locked_bytes), (32, 8 << 20));
    write("loop.toml", "extends = 'loop.toml'");
    refused(load("loop.toml"), &["line 1", "extends itself"]);
}

#[test]
fn a_mistake_is_named_with_its_line_and_the_nearest_word() {
    for (text, words) in [
        ("[limts]", &["line 1", "'limts'", "'limits'"][..]),
        ("[features]\r\n\r\nAtomic = false", &["line 3", "'Atomic'", "'atomics'"]),
        ("max_qp = 4", &["line 1", "under [limits]"]),
        ("[limits]\nxrc = false", &["line 2", "under [features]"]),
        ("[limits]\nmax_qp = 4\nmax-qp = 5", &["line 3", "twice"]),
        ("[limits]\nmax_qp = -4", &["line 2", "max_qp is -4"]),
        ("[limits]\nmax_qp = 0", &["line 2", "at least 1"]),
        ("[limits]\nactive_mtu = 1500", &["line 2", "1024, 2048"]),
        ("[limits]\nlocked_memory = 8 MiB", &["line 2", "8 MiB"]),
        ("[limits]\nlocked_memory = '1,5 MiB'", &["line 2", "1,5 MiB"]),
        ("[limits]\nlocked_memory = '184467440737095516155'", &["line 2", "184467440737095516155"]),
        ("[features]\nud = 'perhaps'", &["line 2", "true or false"]),
        ("extends = 'minmal'", &["line 1", "'minimal'"]),
        ("version = 2\nnovelty = 1", &["line 1", "later ghostnic"]),
        ("# nothing", &["empty"]),
        (&RXE.replace("\t32767", "\tmany"), &["line 30", "max_cqe", "many"]),
        (&RXE[..RXE.find("\tmax_mr_size").unwrap()], &["'max_qp'", "ibv_devinfo -v"]),
    ] {
        refused(read(text), words);
    }
}

#[test]
fn a_mebibyte_is_the_most() {
    let padded = |length: usize| format!("version = 1\n#{}", "x".repeat(length - 13));
    assert_eq!(read(padded(1 << 20)).unwrap(), Profile::default());
    refused(read(padded((1 << 20) + 1)), &["over 1 MiB"]);
}
