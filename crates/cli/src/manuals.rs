//! The man pages and shell completions that `scripts/package` ships, made from the command line's own definition.

use std::path::Path;
use std::{fs, io};

use clap::Command;
use clap_complete::Shell;

/// The argument that asks for them, before their directory.
pub const ROLE: &str = "--as-manual-writer";

/// Where each shell looks.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "ghostnic"),
    (Shell::Fish, "fish/vendor_completions.d", "ghostnic.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_ghostnic"),
];

/// Writes them below `share`, which stands for `/usr/share`.
pub fn write(mut command: Command, share: &Path) -> io::Result<()> {
    let made = |directory| fs::create_dir_all(share.join(directory)).map(|()| share.join(directory));
    clap_mangen::generate_to(command.clone(), made("man/man1")?)?;
    for (shell, directory, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "ghostnic", &mut script);
        fs::write(made(directory)?.join(name), script)?;
    }
    Ok(())
}
