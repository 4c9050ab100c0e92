//! Timing a loop.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::failure::{Failure, Result};
use crate::meter::Meter;
use crate::plan::Plan;
use crate::side::CHECK_INTERVAL;

/// The side of a loop that keeps the time.
pub trait Subject {
    /// Tells the other side how many iterations each of the next passes has.
    fn announce(&mut self, passes: &[u64]) -> Result;
    fn run(&mut self, count: u64) -> Result;
    /// Ends a pass.
    fn finish(&mut self) -> Result;
    /// The time that counts since the last call, if that is only a part of the loop's.
    fn take_own_time(&mut self) -> Option<Duration> {
        None
    }
    /// Does what a program does between messages.
    fn idle(&mut self) {}
    /// Fails if the other side has.
    fn check(&mut self) -> Result {
        Ok(())
    }
}

/// The times of whole iterations.
pub struct Timing {
    pub iters: u64,
    pub elapsed: Duration,
    pub each_ns: Option<Histogram<u64>>,
}

/// The iterations in one call of [`Subject::run`]. Both sides must cut a pass alike.
pub fn chunks(plan: &Plan, count: u64) -> impl Iterator<Item = u64> + use<> {
    let chunk = ((64 << 20) / plan.size.max(1) as u64).clamp(1, 1 << 14);
    (0..count).step_by(chunk as usize).map(move |done| chunk.min(count - done))
}

pub fn measure(subject: &mut dyn Subject, plan: &Plan) -> Result<Timing> {
    let iters = match (plan.iters, plan.rate) {
        (Some(iters), _) => iters,
        (None, Some(rate)) => (rate as f64 * plan.duration.as_secs_f64()).ceil() as u64,
        (None, None) => calibrate(subject, plan)?,
    };
    let warm_up = iters / 10 + 1;
    let mut passes = vec![warm_up, iters];
    passes.extend((plan.percentiles && plan.rate.is_none()).then_some(iters));
    // Up to an hour at three digits, allocated now so that recording never does.
    let mut each_ns = Histogram::new_with_max(3_600_000_000_000, 3).map_err(Failure::new)?;
    subject.announce(&passes)?;
    let mut run = Run::new(subject, plan, passes.iter().sum());
    run.whole(warm_up)?;
    run.subject.take_own_time();
    let elapsed = match plan.rate {
        Some(rate) => run.paced(iters, rate, &mut each_ns)?,
        None => run.whole(iters)?,
    };
    let elapsed = run.subject.take_own_time().unwrap_or(elapsed);
    if passes.len() == 3 {
        run.singly(iters, &mut each_ns)?;
    }
    Ok(Timing { iters, elapsed, each_ns: plan.percentiles.then_some(each_ns) })
}

/// How many iterations fill the plan's duration.
fn calibrate(subject: &mut dyn Subject, plan: &Plan) -> Result<u64> {
    let mut iters = 1;
    loop {
        subject.announce(&[1, iters])?;
        let mut run = Run::new(subject, plan, iters + 1);
        run.whole(1)?;
        let share = run.whole(iters)?.div_duration_f64(plan.duration);
        if share > 0.1 {
            return Ok((iters as f64 / share).ceil() as u64);
        }
        iters *= 4;
    }
}

struct Run<'a> {
    subject: &'a mut dyn Subject,
    plan: &'a Plan,
    meter: Meter,
    done: u64,
    checked: Instant,
}

impl<'a> Run<'a> {
    fn new(subject: &'a mut dyn Subject, plan: &'a Plan, total: u64) -> Self {
        let meter = Meter::new(plan.test.name(), total);
        Self { subject, plan, meter, done: 0, checked: Instant::now() }
    }

    /// Counts iterations, and says whether it took time to look after the run. A loop of plain
    /// stores would never notice by itself that its peer has died.
    fn advance(&mut self, count: u64, now: Instant) -> Result<bool> {
        self.done += count;
        let is_due = now - self.checked > 10 * CHECK_INTERVAL;
        if is_due {
            self.checked = now;
            self.meter.show(self.done);
            self.subject.check()?;
        }
        Ok(is_due)
    }

    /// Times a pass as a whole.
    fn whole(&mut self, iters: u64) -> Result<Duration> {
        let start = Instant::now();
        for count in chunks(self.plan, iters) {
            self.subject.run(count)?;
            self.advance(count, Instant::now())?;
        }
        self.subject.finish()?;
        Ok(start.elapsed())
    }

    /// Times each iteration, with one reading of the clock between two.
    fn singly(&mut self, iters: u64, each_ns: &mut Histogram<u64>) -> Result {
        let mut start = Instant::now();
        for _ in 0..iters {
            self.subject.run(1)?;
            let end = Instant::now();
            each_ns.saturating_record((end - start).as_nanos() as u64);
            start = if self.advance(1, end)? { Instant::now() } else { end };
        }
        self.subject.finish()
    }

    /// Times each iteration from when it was due, so that a stall counts against all that it delays.
    fn paced(&mut self, iters: u64, rate: u64, each_ns: &mut Histogram<u64>) -> Result<Duration> {
        let start = Instant::now();
        for number in 1..=iters {
            let due = start + Duration::from_secs_f64(number as f64 / rate as f64);
            while Instant::now() < due {
                self.subject.idle();
            }
            self.subject.run(1)?;
            let end = Instant::now();
            each_ns.saturating_record((end - due).as_nanos() as u64);
            self.advance(1, end)?;
        }
        self.subject.finish()?;
        Ok(start.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Test;

    /// Stalls once, in the first iteration after the warm-up.
    struct Stalling(u64);

    impl Subject for Stalling {
        fn announce(&mut self, passes: &[u64]) -> Result {
            self.0 = passes[0] + 1;
            Ok(())
        }

        fn run(&mut self, count: u64) -> Result {
            self.0 = self.0.wrapping_sub(count);
            if self.0 == 0 {
                std::thread::sleep(Duration::from_millis(50));
            }
            Ok(())
        }

        fn finish(&mut self) -> Result {
            Ok(())
        }
    }

    #[test]
    fn stall_counts_against_every_message_that_was_due_meanwhile() {
        let plan = Plan { iters: Some(100), rate: Some(10_000), ..Plan::new(Test::TagLatency) };
        let each_ns = measure(&mut Stalling(0), &plan).unwrap().each_ns.unwrap();
        assert_eq!(each_ns.len(), 100);
        assert!(each_ns.min() >= 39_000_000, "{}", each_ns.min());
    }
}
