//! The `CMI_VMI_*` variables.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Result;
use crate::heap::LARGEST_MESSAGE;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Sizes include the header, and a boundary is the first size that does not fit.
pub(crate) struct Settings {
    pub small_boundary: usize,
    pub medium_boundary: usize,
    pub put_boundary: usize,
    pub is_eager: bool,
    /// Unless it is set, it depends on whether the host is crowded.
    pub eager_threshold: Option<usize>,
    pub slots: usize,
    pub slot_boundary: usize,
    pub most_polled_peers: usize,
    pub long_buffers: usize,
    pub long_boundary: usize,
    pub most_handles: usize,
    pub cache_bytes: usize,
    pub wan_latency: Duration,
    pub probes_clusters: bool,
    pub cluster: Option<usize>,
    pub connection_timeout: Duration,
}

impl Settings {
    pub fn read(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let number = |name: &str, range: RangeInclusive<usize>| -> Result<Option<usize>> {
            let name = format!("CMI_VMI_{name}");
            let Some(text) = lookup(&name).filter(|text| !text.trim().is_empty()) else { return Ok(None) };
            // `parse_size` can wrap around on more digits than a `u64` has.
            let digits =
                Some(text.trim()).filter(|text| text.bytes().filter(u8::is_ascii_digit).count() <= 20);
            let parsed =
                digits.and_then(|text| parse_size::Config::new().with_binary().parse_size(text).ok());
            match parsed.and_then(|value| usize::try_from(value).ok()) {
                Some(value) if range.contains(&value) => Ok(Some(value)),
                _ => {
                    let (least, most) = range.into_inner();
                    Err(format!("{name} is {text:?}; it must be a number from {least} to {most}").into())
                }
            }
        };
        let (any, never) = (|| 0..=LARGEST_MESSAGE + 1, LARGEST_MESSAGE + 1);
        let medium_boundary = number("MEDIUM_MESSAGE_BOUNDARY", 64..=MIB)?.unwrap_or(16 * KIB);
        Ok(Self {
            small_boundary: number("SMALL_MESSAGE_BOUNDARY", any())?.unwrap_or(2 * KIB).min(medium_boundary),
            medium_boundary,
            put_boundary: number("PUT_BOUNDARY", any())?.unwrap_or(never),
            is_eager: number("EAGER_PROTOCOL", 0..=1)? != Some(0),
            eager_threshold: number("EAGER_THRESHOLD", any())?,
            slots: number("EAGER_SHORT_SLOTS", 1..=128)?.unwrap_or(16),
            slot_boundary: number("EAGER_SHORT_MESSAGE_BOUNDARY", 0..=MIB)?.unwrap_or(16 * KIB),
            most_polled_peers: number("EAGER_SHORT_POLLSET_SIZE_MAXIMUM", any())?.unwrap_or(32),
            long_buffers: number("EAGER_LONG_BUFFERS", 0..=64)?.unwrap_or(3),
            long_boundary: number("EAGER_LONG_BUFFER_SIZE", any())?.unwrap_or(256 * KIB),
            most_handles: number("MAXIMUM_HANDLES", 1..=MIB)?.unwrap_or(256),
            cache_bytes: number("REGISTRATION_CACHE", 0..=usize::MAX)?.unwrap_or(256 * MIB),
            wan_latency: Duration::from_micros(number("WAN_LATENCY", 1..=never)?.unwrap_or(1000) as u64),
            probes_clusters: number("PROBE_CLUSTERS", 0..=1)? == Some(1),
            cluster: number("CLUSTER", 0..=LARGEST_MESSAGE)?,
            connection_timeout: Duration::from_secs(
                number("CONNECTION_TIMEOUT", 1..=never)?.unwrap_or(300) as u64
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boundary(text: &str) -> Result<usize> {
        let lookup = |name: &str| (name == "CMI_VMI_MEDIUM_MESSAGE_BOUNDARY").then(|| text.into());
        Settings::read(lookup).map(|settings| settings.medium_boundary)
    }

    #[test]
    fn sizes_are_read_as_people_type_them() {
        assert_eq!(
            ["4096", " 4k\r\n", "4 KiB", ""].map(|text| boundary(text).unwrap()),
            [4096, 4096, 4096, 16384]
        );
        for wrong in ["-1", "lots", "2m", "8", "184467440737095516155"] {
            let error = boundary(wrong).unwrap_err().to_string();
            assert!(error.contains("CMI_VMI_MEDIUM_MESSAGE_BOUNDARY") && error.contains(wrong), "{error}");
        }
    }
}
