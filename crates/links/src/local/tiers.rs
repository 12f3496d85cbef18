//! The ways in which data moves between two members.

use std::str::FromStr;

/// Which of the faster tiers may be used. The ring always may, since it alone always works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiers {
    /// Cross-memory attach: the destination's owner pulls the bytes with a system call.
    pub attach: bool,
    /// The peer maps the pages and copies.
    pub map: bool,
}

impl Tiers {
    pub const RING: Self = Self { attach: false, map: false };
}

impl Default for Tiers {
    fn default() -> Self {
        Self { attach: true, map: true }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a tier; give a list of ring, attach and map")]
pub struct UnknownTier(String);

impl FromStr for Tiers {
    type Err = UnknownTier;

    /// Reads a list that commas or spaces separate. An empty one restricts nothing.
    fn from_str(list: &str) -> Result<Self, UnknownTier> {
        let mut named = None;
        for word in list.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty()) {
            let tiers = named.get_or_insert(Self::RING);
            match word.to_ascii_lowercase().as_str() {
                "ring" => {}
                "attach" => tiers.attach = true,
                "map" => tiers.map = true,
                _ => return Err(UnknownTier(word.into())),
            }
        }
        Ok(named.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_type_them() {
        assert_eq!(" Ring , MAP\r\n".parse(), Ok(Tiers { attach: false, map: true }));
        assert_eq!("attach".parse(), Ok(Tiers { attach: true, map: false }));
        assert_eq!("ring,".parse(), Ok(Tiers::RING));
        assert_eq!(" ".parse(), Ok(Tiers::default()));
        assert_eq!("ring,cma".parse::<Tiers>(), Err(UnknownTier("cma".into())));
    }
}
