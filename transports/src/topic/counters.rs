//! The block that shows a worker's publishers and subscribers to other processes.

use std::io::Write;

use spinwire_core::broadcast::Mode;

use super::publication::Publication;
use super::subscription::Subscription;
use crate::common::{Block, Name, origin_words, private_data_words, text_words};

const ROWS: usize = 512;
/// In the first row: how many rows there are to show, which may be more than fit.
const COUNT_WORD: usize = 3;

// The first word of the other rows.
const PUBLISHER: u64 = 1;
const ITS_SUBSCRIBER: u64 = 2;
const SUBSCRIBER: u64 = 3;

pub(super) struct TopicBlock {
    block: Block,
    count: usize,
}

impl TopicBlock {
    pub fn new() -> Option<Self> {
        Some(Self { block: Block::new(c"spinwire-topics", ROWS)?, count: 0 })
    }

    pub fn add_publisher(&mut self, publication: &Publication) {
        let stats = publication.stats();
        let counts = [stats.published, stats.refusals, stats.evictions];
        self.add(&[&[PUBLISHER], &name_words(publication.name()), &counts]);
        for it in publication.each_subscriber() {
            let mode = Mode::BY_CODE.iter().position(|&mode| mode == it.mode).unwrap_or(0);
            self.add(&[
                &[ITS_SUBSCRIBER, it.id.to_bits(), 1 + mode as u64],
                &origin_words(it.origin),
                &private_data_words(&it.private_data),
                &[it.lag, it.missed, it.is_blocking.into()],
            ]);
        }
    }

    pub fn add_subscriber(&mut self, subscription: &Subscription) {
        let stats = subscription.stats();
        self.add(&[&[SUBSCRIBER], &name_words(subscription.name()), &[stats.lag, stats.missed]]);
    }

    fn add(&mut self, parts: &[&[u64]]) {
        self.count += 1;
        if self.count <= ROWS {
            self.block.write(self.count, 0, parts);
        }
    }

    /// Shows the rows that were added since the last call.
    pub fn finish(&mut self) {
        self.block.write(0, COUNT_WORD, &[&[std::mem::take(&mut self.count) as u64]]);
    }
}

fn name_words(name: Name) -> [u64; 20] {
    let mut text = [0; 160];
    let _ = write!(&mut text[..], "{name}");
    text_words(&text)
}
