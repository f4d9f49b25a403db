//! The `spanwise` binary, as users run it.
#![allow(clippy::unwrap_used)]

mod http;
mod scenarios;

use std::path::Path;
use std::process::Command;

/// Runs a shell command in `dir` with `spanwise` on the path. Returns all it printed, and its status.
fn shell(dir: &Path, command: &str) -> (String, i32) {
    let binaries = Path::new(env!("CARGO_BIN_EXE_spanwise")).parent().unwrap();
    let testdata = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata");
    let output = Command::new("bash")
        .args(["-c", &format!("exec 2>&1\n{command}")])
        .current_dir(dir)
        .env("PATH", format!("{}:{}/bin:{}", binaries.display(), testdata.display(), std::env::var("PATH").unwrap()))
        .env("TESTDATA", &testdata)
        .stdin(std::process::Stdio::null())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout).replace(&*dir.canonicalize().unwrap().to_string_lossy(), "$DIR");
    (text, output.status.code().unwrap_or(-1))
}
