//! How alike two texts are, by their characters.

use std::collections::BTreeSet;

use arrow::array::ArrayRef;

use crate::error::{Error, Result, quote};
use crate::sql::library::writing::Growth;
use crate::sql::library::{Call, Library};

pub(super) fn register(library: &mut Library) {
    library.kernel("levenshtein editdist3(text, text) -> bigint", |call| {
        call.map(|(a, b)| Ok(strsim::levenshtein(a, b) as i64))
    });
    library.kernel("damerau_levenshtein(text, text) -> bigint", |call| call.map(damerau_levenshtein));
    library.kernel("hamming mismatches(text, text) -> bigint", |call| call.map(hamming));
    library.kernel("jaccard(text, text) -> double", |call| call.map(jaccard));
    library.kernel("jaro_similarity(text, text, double) -> double", |call| score(call, strsim::jaro));
    library.kernel("jaro_winkler_similarity(text, text, double) -> double", |call| score(call, strsim::jaro_winkler));
    library.sql("jaro_similarity(text, text) -> double", "jaro_similarity($1, $2, 0)");
    library.sql("jaro_winkler_similarity(text, text) -> double", "jaro_winkler_similarity($1, $2, 0)");
}

fn damerau_levenshtein((a, b): (&str, &str)) -> Result<i64> {
    // It keeps a table of all pairs of characters.
    Growth::of("damerau_levenshtein").add(a.len().saturating_mul(b.len()), size_of::<usize>())?;
    Ok(strsim::damerau_levenshtein(a, b) as i64)
}

fn hamming((a, b): (&str, &str)) -> Result<i64> {
    strsim::hamming(a, b).map(|distance| distance as i64).map_err(|_| {
        Error::data(format!("hamming() cannot compare {} and {}, whose lengths differ", quote(a), quote(b)))
            .hint("use levenshtein()")
    })
}

fn jaccard((a, b): (&str, &str)) -> Result<f64> {
    if a.is_empty() || b.is_empty() {
        return Err(Error::data("jaccard() does not take empty text").hint("pass nullif(text, '')"));
    }
    let a: BTreeSet<_> = a.chars().collect();
    let b: BTreeSet<_> = b.chars().collect();
    Ok(a.intersection(&b).count() as f64 / a.union(&b).count() as f64)
}

/// Empty text, and a score below the cutoff, give 0.
fn score(call: &Call, similarity: fn(&str, &str) -> f64) -> Result<ArrayRef> {
    call.map(|(a, b, cutoff): (&str, &str, f64)| {
        let score = if a.is_empty() { 0.0 } else { similarity(a, b) };
        Ok(if score >= cutoff { score } else { 0.0 })
    })
}
