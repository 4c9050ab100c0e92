//! Replays each fuzz target's corpus.

#[path = "../../fuzz/src/mod.rs"]
mod targets;

/// A corpus is one file with an input on each line, in hexadecimal.
fn replay(corpus: &str, run: fn(&[u8])) {
    assert!(!corpus.is_empty());
    for line in corpus.lines() {
        let byte = |at| u8::from_str_radix(&line[at..at + 2], 16).unwrap();
        run(&(0..line.len()).step_by(2).map(byte).collect::<Vec<_>>());
    }
}

macro_rules! corpora {
    ($($target:ident)*) => {$(
        #[test]
        fn $target() {
            replay(include_str!(concat!("../../fuzz/seeds/", stringify!($target), ".hex")), targets::$target::run);
        }
    )*};
}

corpora!(spsc mpsc arbiter matching ring frames lanes datagrams tcp_stream text topic_ring topic_repair);
