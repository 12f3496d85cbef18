//! Converse's variables, and the cards that its processors exchange.

use ghostnic_fuzz::Input;

use crate::card::Card;
use crate::sentences;
use crate::settings::Settings;

const NUMBER: &str = "0|1|64|4096|2147483647|18446744073709551615|18446744073709551616|-1|1.5|1e3|";

pub fn card(input: Input) {
    let number = NUMBER.replace('|', "\n|");
    let text = sentences(
        input,
        &["127.0.0.1:1\n|[::1]:65535\n|[fe80::1%2]:0\n", &number, &number, &number, "a\n|\n", "b"],
    );
    let Some(card) = Card::parse(&text) else { return };
    assert_eq!(Card::parse(&card.to_string()), Some(card));
}

/// One variable is set. A refusal names it, and spaces around its value change nothing.
pub fn settings(mut input: Input) {
    let ending =
        input.one_of(&["BOUNDARY", "SLOTS", "BUFFERS", "HANDLES", "CACHE", "LATENCY", "CLUSTER", "TIMEOUT"]);
    let text = sentences(input, &[NUMBER, "|k|M| KiB|g|EiB"]);
    let [plain, padded] = [text.clone(), format!(" {text}\r\n")].map(|text| {
        let settings = Settings::read(|name| name.ends_with(ending).then(|| text.clone()));
        let settings = settings.inspect_err(|error| assert!(error.to_string().contains(ending))).ok()?;
        assert!(settings.small_boundary <= settings.medium_boundary && settings.slots > 0);
        Some((settings.medium_boundary, settings.slots, settings.cache_bytes, settings.connection_timeout))
    });
    assert_eq!(plain, padded);
}
