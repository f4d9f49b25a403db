//! The `Link` header.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use spanwise_engine::{Error, Result, quote};

use super::client::Reply;

/// The target of `rel="next"`. It is `None` only if every link was understood, and none is that.
pub(super) fn next_link(reply: &Reply) -> Result<Option<String>> {
    static PATTERNS: LazyLock<Result<[Regex; 2], regex::Error>> = LazyLock::new(|| {
        let parameter = r#"\s*;\s*([^\s=;,<]+)(?:\s*=\s*("(?:[^"\\]|\\.)*"|[^\s;,"]*))?"#;
        Ok([Regex::new(&format!("<([^<>]*)>((?:{parameter})*)"))?, Regex::new(parameter)?])
    });
    let header = reply.all_headers("link").collect::<Vec<_>>().join(", ");
    if header.is_empty() {
        return Ok(None);
    }
    let [link, parameter] = PATTERNS.as_ref().map_err(|error| Error::io("cannot compile a pattern", error.clone()))?;
    let relations = |link: &Captures| {
        let named = parameter.captures_iter(&link[2]).filter(|found| found[1].eq_ignore_ascii_case("rel"));
        named.filter_map(|found| Some(found.get(2)?.as_str().to_lowercase())).collect::<Vec<_>>().join(" ")
    };
    let links: Vec<_> = link.captures_iter(&header).map(|link| (link[1].trim().to_owned(), relations(&link))).collect();
    let is_next = |relations: &str| relations.split(['"', '\'', ' ', '\t', ',']).any(|word| word == "next");
    if let Some((target, _)) = links.iter().find(|(_, relations)| is_next(relations)) {
        return Ok(Some(target.clone()).filter(|target| !target.is_empty()));
    }
    let has_leftovers = link.replace_all(&header, "").contains(|c: char| !c.is_whitespace() && !",;".contains(c));
    if has_leftovers || links.iter().any(|(_, relations)| relations.is_empty()) {
        return Err(Error::data(format!("the Link header {} cannot be understood", quote(&header))).hint(
            "if the reply's body names the next page, point `next` at that; else use another type of `paginate`",
        ));
    }
    Ok(None)
}
