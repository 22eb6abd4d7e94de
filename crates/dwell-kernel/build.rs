//! Compiles each `src/**/NAME.bpf.c` to the skeleton `$OUT_DIR/NAME.skel.rs`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use libbpf_cargo::SkeletonBuilder;

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let target = env::var("CARGO_CFG_TARGET_ARCH")?;
    let arch = match target.as_str() {
        "x86_64" => "x86",
        "aarch64" => "arm64",
        other => return Err(format!("dwell runs on x86-64 and aarch64, not {other}").into()),
    };
    let arguments = [
        "-mcpu=v3".to_owned(),
        "-Wall".to_owned(),
        "-Isrc/bpf".to_owned(),
        format!("-D__TARGET_ARCH_{arch}"),
        // Debian keeps <asm/types.h> here, where clang does not look when it targets BPF.
        format!("-idirafter/usr/include/{target}-linux-gnu"),
        // And here for a cross compiler.
        format!("-idirafter/usr/{target}-linux-gnu/include"),
    ];

    // Watching all of `src` finds new programs too, and costs nothing while they are unchanged.
    println!("cargo::rerun-if-changed=src");
    let mut files = Vec::new();
    collect_files(Path::new("src"), &mut files)?;
    let headers = files.iter().filter(|file| file.extension().is_some_and(|end| end == "h"));
    let newest_header = headers.filter_map(|header| modified(header)).max();
    let script = modified(&env::current_exe()?);
    for source in &files {
        let file_name = source.file_name().and_then(|name| name.to_str());
        let Some(name) = file_name.and_then(|name| name.strip_suffix(".bpf.c")) else { continue };
        let skeleton = out.join(format!("{name}.skel.rs"));
        if modified(&skeleton) > modified(source).max(newest_header).max(script) {
            continue;
        }
        SkeletonBuilder::new()
            .source(source)
            .clang_args(&arguments)
            .build_and_generate(&skeleton)
            .map_err(|error| {
                eprintln!("{error:#}");
                format!("cannot compile {}; it needs clang 14 or later", source.display())
            })?;
        if name == "tracer" {
            derive_casts(&skeleton)?;
        }
    }
    Ok(())
}

/// Lets the structs that travel through maps be cast from bytes, and the rules to bytes.
fn derive_casts(skeleton: &Path) -> io::Result<()> {
    const READ: &str = "stack_header sample_header miss copy_header frame_record links wait wake \
        object open_wait command_line_header hint hints_header facts_header goroutine";
    const WRITTEN: &str = "rule chunk chunk_key miss";
    let mut text = fs::read_to_string(skeleton)?;
    for (names, traits) in
        [(READ, "zerocopy::FromBytes"), (WRITTEN, "zerocopy::IntoBytes, zerocopy::Immutable")]
    {
        for name in names.split_whitespace() {
            let start = format!("pub struct {name} {{");
            text = text.replace(&start, &format!("#[derive({traits})] {start}"));
        }
    }
    // Those of the runtimes go both ways.
    for start in ["pub struct hotspot_", "pub struct python_"] {
        let traits = "zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable";
        text = text.replace(start, &format!("#[derive({traits})] {start}"));
    }
    fs::write(skeleton, text)
}

fn modified(path: &Path) -> Option<std::time::SystemTime> {
    fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}

fn collect_files(directory: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() {
            collect_files(&path, files)?;
        } else {
            files.push(path);
        }
    }
    Ok(())
}
