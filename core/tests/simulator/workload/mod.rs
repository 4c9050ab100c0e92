//! What the programs do: every public operation, at random, from handlers too.

mod blocking;
mod calls;
mod connections;
mod handler;
mod messages;
mod remote;

pub use blocking::block;
pub use handler::{App, survive};

use spinwire_core::Error;

use crate::{
    model::{Context, Kind, LONGEST, Model, Outcome},
    random::{below, log, percent, pick, pick_any},
};

/// One program, with its worker and the model at hand.
pub struct Program<'a> {
    pub cx: &'a mut Context,
    pub model: &'a mut Model,
    pub process: usize,
}

pub type Action = fn(&mut Program);

/// Each action, its usual weight, and whether it can end a connection.
const ACTIONS: &[(Action, usize, bool)] = &[
    (|it| it.post(Program::plan_active), 10, false),
    (|it| it.post(Program::plan_tagged), 14, false),
    (|it| it.post(Program::plan_receive), 12, false),
    (|it| it.post(Program::plan_fetch), 4, false),
    (|it| it.post(Program::plan_put), 8, false),
    (|it| it.post(Program::plan_get), 6, false),
    (|it| it.claim_any(), 3, false),
    (|it| it.discard(), 1, false),
    (|it| it.atomic(), 5, false),
    (|it| it.misuse_memory(), 1, false),
    (|it| it.use_own_region(), 1, false),
    (|it| it.register(), 1, false),
    (|it| it.deregister_any(), 1, false),
    (|it| it.fence(), 4, false),
    (|it| it.flush_any(), 3, false),
    (|it| it.flush_all(), 1, false),
    (|it| it.touch_request(), 3, false),
    (|it| it.purge(), 1, false),
    (|it| it.toggle_pause(), 1, false),
    (|it| it.toggle_listener(), 1, false),
    (|it| it.connect(), 2, false),
    (|it| it.close_any(), 1, true),
    (|it| it.release_any(), 1, true),
];

/// A run's actions, each as often as its weight. Leaving some out lets the others go deeper.
pub fn random_mix(is_calm: bool) -> Vec<Action> {
    let allowed = ACTIONS.iter().filter(|&&(.., is_violent)| !(is_violent && is_calm));
    let mut mix = vec![ACTIONS[0].0];
    for &(action, weight, is_violent) in allowed {
        mix.extend(vec![action; weight * if is_violent { below(2) } else { pick(&[0, 2, 2, 6]) }]);
    }
    mix
}

/// A length, often beside one of the thresholds.
fn random_len() -> usize {
    match below(10) {
        0..3 => below(34),
        3..6 => pick(&[32, 40, 64, 100, 200, 256, 512]) + below(3) - 1,
        6..9 => below(700),
        _ => below(LONGEST),
    }
}

impl Program<'_> {
    fn own(&mut self) -> &mut crate::model::Process {
        &mut self.model.processes[self.process]
    }

    fn any_channel(&mut self) -> Option<usize> {
        // A favourite gets enough traffic to fill its link and its credit.
        let channels = &self.own().channels;
        if percent(50) { channels.first().copied() } else { pick_any(channels) }
    }

    /// Tests, cancels or forgets a request.
    fn touch_request(&mut self) {
        let Some((request, number)) = pick_any(&self.own().pending) else { return };
        let is_receive = matches!(self.model.operations[number].kind, Kind::Receive(_));
        match below(5) {
            0 if !(is_receive && std::mem::replace(&mut self.own().forgot_receive, true)) => {
                log!("#{number} is forgotten");
                self.cx.forget(request).unwrap();
                self.own().pending.retain(|pending| pending.1 != number);
                self.model.operations[number].outcome = Outcome::Unknown;
            }
            1 | 2 => drop(self.model.test(self.cx, self.process, request)),
            _ => self.cancel(request, number),
        }
    }

    pub fn cancel(&mut self, request: spinwire_core::Request, number: usize) {
        match self.cx.cancel(request) {
            Ok(()) => {
                assert!(self.model.test(self.cx, self.process, request), "#{number} stays");
                self.model.operations[number].outcome = Outcome::Void;
            }
            Err(error) => assert_eq!(error, Error::TooLate),
        }
    }

    fn purge(&mut self) {
        let Some(channel) = self.any_channel() else { return };
        log!("channel {channel} is purged");
        self.cx.purge(self.model.channels[channel].endpoint).unwrap();
        // In order, so that the model hears of a cancelled put before the flush that follows it.
        self.own().pending.sort_by_key(|&(_, number)| number);
        for (request, _) in self.own().pending.clone() {
            self.model.test(self.cx, self.process, request);
        }
    }
}
