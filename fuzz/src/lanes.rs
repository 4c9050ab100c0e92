//! As `frames`, over three lanes, any of which may also break.

/// Runs the workload. The first byte says whether pieces go as frames at once, or fall back to them.
pub fn run(data: &[u8]) {
    let Some((&first, data)) = data.split_first() else { return };
    super::frames::run_over(3, first & 1 == 1, data);
}
