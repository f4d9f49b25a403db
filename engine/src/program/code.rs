//! Finds the project's files that a program is made of, without running it or parsing its language.
//!
//! Every way of importing a module spells out its name. So a file counts if it has its importer's
//! extension, lies beside it or in a folder that is named too, and its name is a word of the importer.
//! That may take in a file too many, which costs a rebuild at worst.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

const LONGEST_FILE: u64 = 1 << 20;
/// For code whose language no extension tells, as in `python -m tax` or `sh -c "…"`.
const EXTENSIONS: [&str; 10] = ["py", "sh", "js", "mjs", "ts", "R", "rb", "pl", "jl", "lua"];
/// The modules that stand for their folder.
const IMPLIED: [&str; 3] = ["__init__", "__main__", "index"];

/// The text of a file, if it is short enough to be code.
pub(super) fn read(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|about| about.is_file() && about.len() <= LONGEST_FILE)?;
    std::fs::read_to_string(path).ok()
}

/// The texts of the modules that the arguments and the `named` files lead to, by path.
pub(super) fn modules(dir: &Path, arguments: &[String], named: &[(PathBuf, String)]) -> BTreeMap<PathBuf, String> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    let mut seen: BTreeSet<PathBuf> = named.iter().map(|(path, _)| real(path)).collect();
    let mut roots: Vec<&Path> = named.iter().filter_map(|(path, _)| path.parent()).collect();
    roots.push(dir);
    let mut importers = named.to_vec();
    importers.push((dir.join("run"), arguments.join(" ")));
    let mut found = BTreeMap::new();
    while let Some((importer, text)) = importers.pop() {
        let folders = roots.iter().copied().chain(importer.parent());
        for path in mentioned(folders, &text, importer.extension()) {
            if let Some(text) = seen.insert(real(&path)).then(|| read(&path)).flatten() {
                importers.push((path.clone(), text.clone()));
                found.insert(path, text);
            }
        }
    }
    found
}

/// The files in these folders, and in the packages under them, that `text` has the names of.
fn mentioned<'a>(folders: impl Iterator<Item = &'a Path>, text: &str, extension: Option<&OsStr>) -> Vec<PathBuf> {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_' && c != '-';
    let words: BTreeSet<&str> = text.split(is_separator).filter(|word| !word.is_empty()).collect();
    let extensions = extension.map_or_else(|| EXTENSIONS.map(OsStr::new).to_vec(), |own| vec![own]);
    let mut folders: Vec<PathBuf> = folders.map(PathBuf::from).collect();
    let mut visited = BTreeSet::new();
    let mut files = Vec::new();
    while let Some(folder) = folders.pop() {
        // Links may lead in a circle.
        if !folder.canonicalize().is_ok_and(|real| visited.insert(real)) {
            continue;
        }
        for path in words.iter().chain(&IMPLIED).map(|word| folder.join(word)) {
            let candidates = extensions.iter().map(|extension| path.with_extension(extension));
            files.extend(candidates.filter(|file| file.is_file()));
            folders.extend(path.is_dir().then_some(path));
        }
    }
    files
}
