//! Reads a profile in TOML.

use std::ops::Range;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::keys::{FEATURES, LIMITS};
use super::{Profile, ProfileError, Source};
use crate::spelling::{advice, fold};

/// The newest format. Every earlier one must stay readable.
pub const VERSION: u64 = 1;

const SECTIONS: [&str; 4] = ["version", "extends", "limits", "features"];

type Result<T> = std::result::Result<T, ProfileError>;
type Value<'a> = Spanned<DeValue<'a>>;

// The text is parsed in lower case, which moves no byte, so that `[Limits]` and `TRUE` are as good as any.

pub fn read(source: &Source<'_>) -> Result<Profile> {
    let text = source.text.to_ascii_lowercase();
    let table = DeTable::parse(&text).map_err(|error| source.syntax_error(&error))?;
    if table.get_ref().is_empty() {
        return Err(source.error(None, "it is empty; give TOML, or the output of `ibv_devinfo -v`"));
    }
    source.profile(table.get_ref())
}

pub fn read_inline(source: &Source<'_>) -> Result<Profile> {
    let text = source.text.to_ascii_lowercase();
    let value = DeValue::parse(&text).map_err(|error| source.syntax_error(&error))?;
    source.profile(source.table("a profile", &value)?)
}

/// A count or a size, which may be a string with a unit.
fn number(value: &DeValue<'_>) -> Option<u64> {
    match value {
        DeValue::Integer(integer) => u64::from_str_radix(integer.as_str(), integer.radix()).ok(),
        DeValue::String(text) if text.trim() == "unlimited" => Some(u64::MAX),
        // `parse_size` can wrap around on more digits than a `u64` has.
        DeValue::String(text) if text.bytes().filter(u8::is_ascii_digit).count() > 20 => None,
        DeValue::String(text) => parse_size::Config::new().with_binary().parse_size(text.trim()).ok(),
        _ => None,
    }
}

/// Where a key that is known belongs.
fn home_of(key: &str) -> Option<&'static str> {
    let is_it = |name: &str| fold(name) == fold(key);
    let homes = [
        (SECTIONS.into_iter().any(is_it), "before the first section"),
        (LIMITS.iter().any(|limit| is_it(limit.name)), "under [limits]"),
        (FEATURES.iter().any(|(name, _)| is_it(name)), "under [features]"),
    ];
    homes.into_iter().find_map(|(is_home, home)| is_home.then_some(home))
}

impl Source<'_> {
    fn error_at(&self, span: Range<usize>, problem: impl Into<String>) -> ProfileError {
        let before = self.text.bytes().take(span.start);
        self.error(Some(before.filter(|&byte| byte == b'\n').count() + 1), problem)
    }

    /// What was typed there, shortened to suit a message.
    fn quote(&self, span: Range<usize>) -> String {
        let line = self.text.get(span).and_then(|text| text.lines().next());
        line.unwrap_or_default().trim().chars().filter(|c| !c.is_control()).take(60).collect()
    }

    fn syntax_error(&self, error: &toml::de::Error) -> ProfileError {
        let span = error.span().unwrap_or_default();
        let line = self.text.get(..span.start).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1);
        self.error_at(
            span,
            format!("'{}' is not TOML: {}", self.quote(line..self.text.len()), error.message()),
        )
    }

    fn wrong_value(&self, name: &str, value: &Value<'_>, wanted: &str) -> ProfileError {
        self.error_at(value.span(), format!("{name} is {}, but must be {wanted}", self.quote(value.span())))
    }

    fn table<'a, 'i>(&self, name: &str, value: &'a Value<'i>) -> Result<&'a DeTable<'i>> {
        value.get_ref().as_table().ok_or_else(|| self.wrong_value(name, value, "a table"))
    }

    /// The value of each of `names`. Any other key is an error.
    fn values<'a, 'i, const N: usize>(
        &self,
        table: &'a DeTable<'i>,
        names: [&str; N],
    ) -> Result<[Option<&'a Value<'i>>; N]> {
        let mut values = [None; N];
        let mut entries: Vec<(&Spanned<DeString<'i>>, _)> = table.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        for (key, value) in entries {
            let (typed, folded) = (self.quote(key.span()), fold(key.get_ref()));
            let problem = match (names.iter().position(|name| fold(name) == folded), home_of(&folded)) {
                (Some(place), _) if values[place].replace(value).is_none() => continue,
                (Some(_), _) => format!("'{typed}' is set twice"),
                (None, Some(home)) => format!("'{typed}' belongs {home}"),
                (None, None) => format!("there is no '{typed}'; {}", advice(&folded, &names)),
            };
            return Err(self.error_at(key.span(), problem));
        }
        Ok(values)
    }

    /// The profile that `value` names. Its letter case may be a file's, so it is read again as it was typed.
    fn base(&self, value: &Value<'_>) -> Result<Profile> {
        let typed = self.text.get(value.span()).and_then(|text| DeValue::parse(text).ok());
        let Some(choice) = typed.as_ref().and_then(|typed| typed.get_ref().as_str()) else {
            return Err(self.wrong_value("extends", value, "a profile's name or a file's, in quotes"));
        };
        let directory = self.name.parent().unwrap_or(Path::new(""));
        Profile::find(choice.trim().as_ref(), directory, self.depth + 1).map_err(|error| match error.line {
            None => {
                self.error_at(value.span(), format!("cannot extend '{}': {}", error.profile, error.problem))
            }
            Some(_) => error,
        })
    }

    fn profile(&self, table: &DeTable<'_>) -> Result<Profile> {
        // First, since a later format may have keys that this one would call mistakes.
        if let Some(version) =
            table.get("version").filter(|version| number(version.get_ref()) != Some(VERSION))
        {
            return Err(self.wrong_value("version", version, "1; a later format needs a later ghostnic"));
        }
        let [_, extends, limits, features] = self.values(table, SECTIONS)?;
        let mut profile = extends.map(|value| self.base(value)).transpose()?.unwrap_or_default();
        if let Some(limits) = limits {
            let values = self.values(self.table("limits", limits)?, LIMITS.map(|limit| limit.name))?;
            for (limit, value) in LIMITS.iter().zip(values).filter_map(|(limit, value)| Some((limit, value?)))
            {
                let wanted = "a whole number from 0 on, a size such as \"64 KiB\", or \"unlimited\"";
                let number =
                    number(value.get_ref()).ok_or_else(|| self.wrong_value(limit.name, value, wanted))?;
                limit.set(&mut profile, number).map_err(|problem| self.error_at(value.span(), problem))?;
            }
        }
        if let Some(features) = features {
            let values = self.values(self.table("features", features)?, FEATURES.map(|(name, _)| name))?;
            for ((name, feature), value) in FEATURES.into_iter().zip(values) {
                let Some(value) = value else { continue };
                let has = value
                    .get_ref()
                    .as_bool()
                    .ok_or_else(|| self.wrong_value(name, value, "true or false"))?;
                profile.limits.lacks.set(feature, !has);
            }
        }
        Ok(profile)
    }
}
