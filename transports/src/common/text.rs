//! Text as people type and paste it.

/// Without the white space and quotes that pasting adds.
pub(crate) fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{200b}\"'`“”‘’".contains(c))
}
