//! The command lines of `docs/programs.md`, so that the tests run what users are told to.

const PAGE: &str = include_str!("../../../../docs/programs.md");

/// The `N` lines of the first shell block under `heading`.
#[track_caller]
pub fn lines<const N: usize>(heading: &str) -> [&'static str; N] {
    let (_, rest) = PAGE.split_once(&format!("# {heading}\n")).expect(heading);
    let (prose, rest) = rest.split_once("```sh\n").expect(heading);
    assert!(!prose.contains("\n#"), "{heading} has no block of its own");
    let lines: Vec<_> = rest.lines().take_while(|&line| line != "```").collect();
    lines.try_into().unwrap_or_else(|lines| panic!("expected {N} lines under {heading}, got {lines:?}"))
}
