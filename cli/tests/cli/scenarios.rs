//! Plays every Markdown file under testdata/scenarios/ and docs/. testdata/README.md has the format.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::shell;

/// A server that runs until its launcher's input is closed.
struct Server(Child);

impl Server {
    /// Also returns the shell command that sets its variables.
    fn start(name: &str) -> (Self, String) {
        let servers = Path::new(env!("CARGO_MANIFEST_DIR")).join("../testdata/servers");
        let mut command = Command::new("python");
        match name {
            "bigquery" => command.arg(servers.join(name)),
            _ => command.arg(servers.join("databases.py")).arg(name),
        };
        let hold = "declare -px ${!DB_*} ${!BIGQUERY_*} ${!GOOGLE_*} | tr '\\n' ';'; echo; cat";
        let mut child =
            command.args(["bash", "-c", hold]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let variables = BufReader::new(child.stdout.as_mut().unwrap()).lines().next();
        (Self(child), variables.unwrap_or_else(|| panic!("{name} did not start")).unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// Plays a page with each set of servers that it names. Returns the first outcome that differs from it, if any.
fn play_with_servers(page: &str) -> String {
    let sets = page.lines().find_map(|line| line.strip_prefix("<!-- servers: ")?.strip_suffix(" -->"));
    let play_with = |set: &str| {
        let (_servers, variables): (Vec<_>, String) = set.split_whitespace().map(Server::start).unzip();
        play(page, &variables)
    };
    sets.unwrap_or_default().split('|').map(play_with).find(|played| played != page).unwrap_or(page.into())
}

/// Runs a page in a new folder, and returns it with the output that its commands really gave.
fn play(page: &str, variables: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let (mut played, mut lines, mut file_name) = (String::new(), page.lines(), None);
    while let Some(line) = lines.next() {
        played += &format!("{line}\n");
        if let Some(language) = line.strip_prefix("```") {
            let block: Vec<&str> = lines.by_ref().take_while(|line| *line != "```").collect();
            let text: String = block.iter().map(|line| format!("{line}\n")).collect();
            match file_name.take() {
                _ if language == "console" => played += &play_console(dir.path(), &block, variables),
                Some((name, append)) => {
                    let path: PathBuf = dir.path().join(name);
                    let before = if append { fs::read_to_string(&path).unwrap() } else { String::new() };
                    fs::create_dir_all(path.parent().unwrap()).unwrap();
                    fs::write(path, before + &text).unwrap();
                    played += &text;
                }
                None => played += &text,
            }
            played += "```\n";
        } else if !line.is_empty() {
            let name = line.trim_start_matches("Add to ").strip_prefix('`').and_then(|rest| rest.strip_suffix("`:"));
            file_name = name.map(|name| (name, line.starts_with("Add to ")));
        }
    }
    played
}

fn play_console(dir: &Path, block: &[&str], variables: &str) -> String {
    let (mut played, mut lines) = (String::new(), block.iter().peekable());
    while let Some(line) = lines.next() {
        let Some(mut command) = line.strip_prefix("$ ").map(String::from) else { continue };
        played += &format!("{line}\n");
        while let Some(more) = lines.next_if(|line| line.starts_with("> ")) {
            command += &format!("\n{}", &more[2..]);
            played += &format!("{more}\n");
        }
        let (output, status) = shell(dir, &format!("{variables}{command}"));
        played.extend(output.lines().map(|line| format!("{}\n", line.trim_end())));
        if status != 0 {
            played += &format!("[exit {status}]\n");
        }
    }
    played
}

#[test]
fn scenarios_and_examples_give_the_output_that_they_show() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let pages = ["testdata/scenarios", "docs"].into_iter().flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let pages: Vec<_> = pages
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .collect();
    assert!(pages.len() > 10);
    let only = std::env::var("SPANWISE_SCENARIO").unwrap_or_default();
    let differences: String = std::thread::scope(|scope| {
        let check = |path: &Path| {
            let page = fs::read_to_string(path).unwrap();
            let played = play_with_servers(&page);
            if std::env::var_os("SPANWISE_UPDATE").is_some() {
                fs::write(path, &played).unwrap();
                return String::new();
            }
            let Some(line) = page.lines().zip(played.lines()).position(|(shown, real)| shown != real) else {
                return String::new();
            };
            let around = |text: &str| text.lines().skip(line.saturating_sub(2)).take(10).collect::<Vec<_>>().join("\n");
            format!(
                "\n{}:{} shows\n{}\n---- but it gives\n{}\n",
                path.display(),
                line + 1,
                around(&page),
                around(&played)
            )
        };
        let chosen = pages.iter().filter(|path| path.to_string_lossy().contains(&only));
        let threads: Vec<_> = chosen.map(|path| scope.spawn(move || check(path))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(differences.is_empty(), "{differences}");
}
