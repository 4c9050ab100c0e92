//! What a worker runs beside its core, once the program has asked for it.

use spinwire_core::transport::Transport;

use super::poster::PostQueue;
use crate::topic::{Pass, Topics};
use crate::{Context, Handler};

/// A worker has none of this at first, and then a pass costs one test for it all.
pub(super) struct Extras<T: Transport> {
    pub post_queue: Option<PostQueue<T>>,
    pub topics: Option<Topics>,
}

impl<T: Transport> Default for Extras<T> {
    fn default() -> Self {
        Self { post_queue: None, topics: None }
    }
}

impl<T: Transport> Extras<T> {
    #[inline(never)]
    pub fn run(
        &mut self,
        cx: &mut Context<T>,
        handler: &mut (impl Handler<T> + ?Sized),
        pass: Pass,
    ) -> usize {
        let mut work = self.post_queue.as_ref().map_or(0, |post_queue| post_queue.run(cx));
        if let Some(topics) = &mut self.topics {
            work += topics.pass(cx.clock_ns(), pass);
            if !handler.holds() {
                work += topics.deliver(|key, delivery| handler.on_topic(cx, key, delivery));
            }
        }
        work
    }

    /// Prepares the topics for sleep, unless they have work.
    pub fn arm_topics(&mut self, pass: Pass, takes_deliveries: bool) -> bool {
        self.topics.as_mut().is_none_or(|topics| topics.arm(pass, takes_deliveries))
    }

    /// Prepares for the program's own sleep, unless there is work.
    pub fn arm(&mut self) -> bool {
        self.post_queue.as_ref().is_none_or(PostQueue::is_empty)
            && self.arm_topics(Pass::Single, true)
    }
}
