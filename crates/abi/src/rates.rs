//! Conversions between the ways of stating a link's rate.

use std::ffi::c_int;

struct Rate {
    /// Its value in `enum ibv_rate`.
    code: c_int,
    mbps: c_int,
    /// In units of 2.5 Gb/s, for the rates to which libibverbs gives one.
    multiple: Option<c_int>,
}

/// `IBV_RATE_MAX`: whatever the port can do.
const UNLIMITED: c_int = 0;

const RATES: &[Rate] = &[
    Rate { code: 2, mbps: 2500, multiple: Some(1) },
    Rate { code: 3, mbps: 10000, multiple: Some(4) },
    Rate { code: 4, mbps: 30000, multiple: Some(12) },
    Rate { code: 5, mbps: 5000, multiple: Some(2) },
    Rate { code: 6, mbps: 20000, multiple: Some(8) },
    Rate { code: 7, mbps: 40000, multiple: Some(16) },
    Rate { code: 8, mbps: 60000, multiple: Some(24) },
    Rate { code: 9, mbps: 80000, multiple: Some(32) },
    Rate { code: 10, mbps: 120000, multiple: Some(48) },
    Rate { code: 11, mbps: 14062, multiple: None },
    Rate { code: 12, mbps: 56250, multiple: None },
    Rate { code: 13, mbps: 112500, multiple: None },
    Rate { code: 14, mbps: 168750, multiple: None },
    Rate { code: 15, mbps: 25781, multiple: None },
    Rate { code: 16, mbps: 103125, multiple: None },
    Rate { code: 17, mbps: 206250, multiple: None },
    Rate { code: 18, mbps: 309375, multiple: None },
    Rate { code: 19, mbps: 28125, multiple: Some(11) },
    Rate { code: 20, mbps: 53125, multiple: Some(20) },
    Rate { code: 21, mbps: 425000, multiple: Some(160) },
    Rate { code: 22, mbps: 637500, multiple: Some(240) },
    Rate { code: 23, mbps: 850000, multiple: Some(320) },
    Rate { code: 24, mbps: 1275000, multiple: Some(480) },
];

pub extern "C" fn to_multiple(code: c_int) -> c_int {
    RATES.iter().find(|rate| rate.code == code).and_then(|rate| rate.multiple).unwrap_or(-1)
}

pub extern "C" fn from_multiple(multiple: c_int) -> c_int {
    RATES.iter().find(|rate| rate.multiple == Some(multiple)).map_or(UNLIMITED, |rate| rate.code)
}

pub extern "C" fn to_mbps(code: c_int) -> c_int {
    RATES.iter().find(|rate| rate.code == code).map_or(-1, |rate| rate.mbps)
}

pub extern "C" fn from_mbps(mbps: c_int) -> c_int {
    RATES.iter().find(|rate| rate.mbps == mbps).map_or(UNLIMITED, |rate| rate.code)
}
