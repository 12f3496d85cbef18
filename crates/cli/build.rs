//! Builds the C libraries, which the command embeds because `cargo install` installs only executables.
//!
//! `files.rs` in the output directory has their names and contents, with those of their headers and packages.

use std::error::Error;
use std::ffi::OsString;
use std::hash::{DefaultHasher, Hasher};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SONAME: &str = "libibverbs.so.1";

/// Vendor libraries such as libmlx5 ask for the private version of their own rdma-core release.
const PRIVATE_VERSIONS: RangeInclusive<u32> = 25..=99;

/// What must not be exported. A plain `*` would also hide the symbols that we export without a version.
const HIDDEN: &str = "ghostnic.*; _ZN*; _R*; rust_*; __rust*;";

/// The libraries that programs are built against: each one's crate, and the name of it, its header and its package.
const INTERFACES: [(&str, &str); 2] = [("via", "vipl"), ("converse", "converse")];

fn main() -> Result<()> {
    let out = PathBuf::from(variable("OUT_DIR")?);
    let crates = Crates::find(&out)?;
    let abi = crates.source("abi");

    let features = crates.workspace.is_none().then_some("--features=exports");
    let built = crates.compile("abi", features.into_iter().chain(["--crate-type=staticlib"]))?;
    let archive = built.join("libghostnic_abi.a");
    watch_sources(abi.join("versions.txt"), &archive)?;
    let script = out.join("versions.map");
    fs::write(&script, version_script(&fs::read_to_string(abi.join("versions.txt"))?))?;
    let mut files = vec![out.join(SONAME)];
    link(&archive, &script, &files[0])?;

    for (name, library) in INTERFACES {
        let (source, soname) = (crates.source(name), format!("lib{library}.so.1"));
        let link = format!("-Clink-arg=-Wl,-soname,{soname},-z,nodelete");
        let built = crates.compile(name, ["--crate-type=cdylib", "--", &link])?;
        let (built, header) =
            (built.join(format!("libghostnic_{name}.so")), source.join(format!("include/{library}.h")));
        watch_sources(header.clone(), &built)?;
        let (copy, package) = (out.join(soname), out.join(format!("{library}.pc")));
        fs::copy(built, &copy)?;
        fs::write(&package, package_file(library)?)?;
        files.extend([copy, header, package]);
    }
    Ok(fs::write(out.join("files.rs"), embedding(&files)?)?)
}

/// All files are unpacked to one directory, which pkg-config knows.
fn package_file(library: &str) -> Result<String> {
    let version = env::var("CARGO_PKG_VERSION")?;
    Ok(format!(
        "Name: {library}\nDescription: lib{library} of ghostnic\nVersion: {version}\n\
         Cflags: -I${{pcfiledir}}\nLibs: -L${{pcfiledir}} -l{library}\n"
    ))
}

fn embedding(files: &[PathBuf]) -> Result<String> {
    let (mut hasher, mut entries) = (DefaultHasher::new(), String::new());
    for file in files {
        hasher.write(&fs::read(file)?);
        entries += &format!("({:?}, include_bytes!({file:?})),", file.file_name().unwrap_or_default());
    }
    Ok(format!("static FILES: &[(&str, &[u8])] = &[{entries}];\nconst DIGEST: u64 = {};\n", hasher.finish()))
}

fn variable(name: &str) -> Result<OsString> {
    Ok(env::var_os(name).ok_or_else(|| format!("cargo did not set {name}"))?)
}

/// A directory beside `debug` and `release`, so that they and clippy share one build of the library.
fn nested_target_directory(out: &Path) -> PathBuf {
    let build = out.ancestors().find(|directory| directory.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out).join("ghostnic-library")
}

/// The libraries' crates. They lie beside this one and are named alike: `cli` and `abi` in the repository,
/// `ghostnic-cli-VERSION` and `ghostnic-abi-VERSION` where cargo has unpacked them.
struct Crates {
    own: PathBuf,
    /// The manifest that stands in for the repository's, if this crate has been packaged.
    workspace: Option<PathBuf>,
    target_directory: PathBuf,
}

impl Crates {
    fn find(out: &Path) -> Result<Self> {
        let own = PathBuf::from(variable("CARGO_MANIFEST_DIR")?);
        let workspace = if own.ends_with("cli") { None } else { Some(write_workspace(&own, out)?) };
        Ok(Self { own, workspace, target_directory: nested_target_directory(out) })
    }

    fn source(&self, name: &str) -> PathBuf {
        beside(&self.own, "cli", name)
    }

    /// Compiles a library's crate, always optimised, and returns the directory of the result.
    fn compile<'a>(&self, name: &str, options: impl IntoIterator<Item = &'a str>) -> Result<PathBuf> {
        let (target, directory) = (variable("TARGET")?, &self.target_directory);
        run(Command::new(variable("CARGO")?)
            .args(["rustc", "--lib", "--release", &format!("--package=ghostnic-{name}")])
            // The C boundary needs to catch panics.
            .arg("--config=profile.release.panic='unwind'")
            .arg("--manifest-path")
            .arg(self.workspace.clone().unwrap_or_else(|| self.source(name).join("Cargo.toml")))
            .arg("--target")
            .arg(&target)
            .arg("--target-dir")
            .arg(directory)
            .args(options)
            // The outer cargo holds the lock on its own build directory.
            .env("CARGO_BUILD_BUILD_DIR", directory)
            // Under `cargo clippy` this names clippy, which would make the shared build stale.
            .env_remove("RUSTC_WORKSPACE_WRAPPER"))?;
        Ok(directory.join(target).join("release"))
    }
}

/// The directory whose name is that of `own`, with `other` in place of `name`.
fn beside(own: &Path, name: &str, other: &str) -> PathBuf {
    own.with_file_name(own.file_name().unwrap_or_default().to_string_lossy().replacen(name, other, 1))
}

/// Writes a workspace that depends on the libraries' crates, at this crate's locked versions, and returns its manifest.
fn write_workspace(own: &Path, out: &Path) -> Result<PathBuf> {
    let (version, lock) = (env::var("CARGO_PKG_VERSION")?, fs::read_to_string(own.join("Cargo.lock"))?);
    let mut manifest = format!(
        "[workspace]\n[package]\nname = 'libraries'\nedition = '2024'\n[lib]\npath = 'unused.rs'\n\
         [profile.release]\ncodegen-units = 1\nlto = 'fat'\n\
         [dependencies]\nghostnic-abi = {{ version = '={version}', features = ['exports'] }}\n"
    );
    for (name, _) in INTERFACES {
        manifest += &format!("ghostnic-{name} = '={version}'\n");
    }
    // Crates that are already here need not be in a registry, and while `cargo package` verifies them they are not.
    manifest += "[patch.crates-io]\n";
    for package in lock.lines().filter_map(|line| line.strip_prefix("name = \"")?.strip_suffix('"')) {
        let source = beside(own, "ghostnic-cli", package);
        if package.starts_with("ghostnic") && source != own && source.exists() {
            manifest += &format!("{package} = {{ path = {source:?} }}\n");
        }
    }
    fs::write(out.join("Cargo.lock"), lock)?;
    fs::write(out.join("Cargo.toml"), manifest)?;
    Ok(out.join("Cargo.toml"))
}

/// Asks to be run again when a file that went into `archive` changes, or a manifest or `other` does.
fn watch_sources(other: PathBuf, archive: &Path) -> Result<()> {
    // A make rule: paths are separated by spaces, and a space within one is escaped.
    let rule = fs::read_to_string(archive.with_extension("d"))?.replace("\\ ", "\0");
    let sources = rule.split_whitespace().skip(1).map(|path| PathBuf::from(path.replace('\0', " ")));
    let mut watched = std::collections::BTreeSet::from([other]);
    for source in sources {
        let manifests = source.ancestors().flat_map(|at| [at.join("Cargo.toml"), at.join("Cargo.lock")]);
        watched.extend(manifests.filter(|manifest| manifest.exists()));
        watched.insert(source);
    }
    for path in watched {
        println!("cargo::rerun-if-changed={}", path.display());
    }
    Ok(())
}

/// Declares the versions. Each symbol names its own, in the `exports` module of the library.
fn version_script(public: &str) -> String {
    let mut script: String = public.lines().map(|version| format!("{version} {{}};\n")).collect();
    for release in PRIVATE_VERSIONS {
        let hidden =
            if release == *PRIVATE_VERSIONS.end() { format!("local: {HIDDEN}") } else { String::new() };
        script += &format!("IBVERBS_PRIVATE_{release} {{ {hidden} }};\n");
    }
    script
}

fn link(archive: &Path, script: &Path, library: &Path) -> Result<()> {
    run(Command::new(env::var_os("RUSTC_LINKER").unwrap_or_else(|| "cc".into()))
        .args(["-shared", "-o"])
        .arg(library)
        .arg(format!("-Wl,-soname,{SONAME}"))
        // Never unloaded, because fork handlers and the progress thread point into it.
        .arg("-Wl,-z,defs,-z,nodelete,-z,now,-z,relro,-z,noexecstack,--gc-sections,--strip-debug,--as-needed")
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .arg(script)
        // Nothing refers to the exports, and without fat LTO they are spread over many objects.
        .arg("-Wl,--whole-archive")
        .arg(archive)
        .arg("-Wl,--no-whole-archive")
        .args(["-lgcc_s", "-lutil", "-lrt", "-lpthread", "-lm", "-ldl"]))
}

fn run(command: &mut Command) -> Result<()> {
    // Cargo reads our standard output as instructions.
    let status = command.stdout(io::stderr()).status();
    match status.map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))? {
        status if status.success() => Ok(()),
        status => Err(format!("{command:?} failed: {status}").into()),
    }
}
