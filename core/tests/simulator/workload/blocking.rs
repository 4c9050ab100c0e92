//! The calls that wait: scopes, `wait_for` and `wait`. The other nodes go on meanwhile.

use std::time::Duration;

use spinwire_core::{Buffer, Error, Pack, Scope, Scoped, Slices, Unpack, Worker};

use super::{App, Program, calls::Plan, handler::plan_panic, survive};
use crate::{
    coverage,
    machine::adapter::Adapter,
    model::{self, Outcome},
    random::{below, log, percent, pick, pick_any},
};

/// Memory that a scope borrows, as a slice or as an object that packs itself and may fail.
#[derive(Default)]
struct Piece {
    buffer: Buffer,
    fails_from: usize,
    is_object: bool,
    finished: usize,
}

impl Piece {
    /// The buffer as a list of slices, if the bytes up to `end` can be had.
    fn slices(&mut self, end: usize) -> Result<[&mut [u8]; 3], Error> {
        assert_eq!(self.finished, 0, "an object is used after it was finished");
        let third = self.buffer.len() / 3;
        let (first, second) = self.buffer.split_at_mut(third);
        if end > self.fails_from { Err(Error::Packing) } else { Ok([first, &mut [], second]) }
    }
}

impl Pack for Piece {
    fn packed_len(&self) -> usize {
        self.buffer.len()
    }

    fn pack(&mut self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        Slices::new(&mut self.slices(offset + out.len())?).pack(offset, out)
    }

    fn finish(&mut self) {
        self.finished += 1;
    }
}

impl Unpack for Piece {
    fn capacity(&self) -> usize {
        self.buffer.len()
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        Slices::new(&mut self.slices(offset + bytes.len())?).unpack(offset, bytes)
    }

    fn finish(&mut self) {
        self.finished += 1;
    }
}

/// Makes one call that waits.
pub fn block(worker: &mut Worker<Adapter>, mut app: App) {
    let (process, timeout) = (app.process, Duration::from_micros(pick(&[0, 100, 400, 1500])));
    let (request, is_calm) =
        model::with(|model| (pick_any(&model.processes[process].pending), model.is_calm));
    log!("process {process} blocks for {timeout:?}");
    match (below(6), request) {
        (0, _) => drop(survive(|| worker.wait(&mut app, timeout))),
        (1, Some((request, _))) => {
            // The handler must not test, cancel or forget it meanwhile.
            let entry = model::with(|model| {
                let pending = &mut model.processes[process].pending;
                pending.swap_remove(pending.iter().position(|it| it.0 == request).unwrap())
            });
            let mark = |scoped| model::with(|model| model.operations[entry.1].scoped = scoped);
            mark(true);
            let waited = survive(|| worker.wait_for(&mut app, request, timeout));
            mark(false);
            model::with(|model| {
                model.processes[process].pending.push(entry);
                match waited {
                    Some(Ok(completion)) => model.deliver(worker, process, completion),
                    Some(Err(error)) if error != Error::Timeout => panic!("{error:?}"),
                    _ => drop(model.test(worker, process, request)),
                }
            });
        }
        _ if is_calm => {}
        _ => scope(worker, app, timeout),
    }
    log!("process {process} goes on");
}

fn scope(worker: &mut Worker<Adapter>, mut app: App, timeout: Duration) {
    let mut pieces: Vec<Piece> = (0..1 + below(4)).map(|_| Piece::default()).collect();
    let (process, mut started) = (app.process, Vec::new());
    let (lent, list) = (pieces.iter_mut(), &mut started);
    survive(|| {
        worker.scope(&mut app, timeout, |scope| {
            list.extend(lent.filter_map(|piece| start(scope, process, piece)));
            finish(scope, list)
        })
    });
    for piece in &pieces {
        assert_eq!(piece.finished, usize::from(piece.is_object), "an object is finished once");
    }
    model::with(|model| {
        for (number, _) in started {
            let outcome = &mut model.operations[number].outcome;
            if *outcome == Outcome::Pending {
                *outcome = Outcome::Unknown;
            }
        }
    });
}

fn start<'data>(
    scope: &mut Scope<'_, 'data, Adapter>,
    process: usize,
    piece: &'data mut Piece,
) -> Option<(usize, Scoped)> {
    model::with(|model| {
        let program = &mut Program { cx: scope.context(), model, process };
        let Plan { number, call, buffer } = match below(7) {
            0 => program.plan_active(),
            1 | 2 => program.plan_tagged(),
            3 => program.plan_put(),
            4 => program.plan_get(),
            _ => program.plan_fetch().or_else(|| program.plan_receive()),
        }?;
        model.operations[number].scoped = true;
        let fails_from = if percent(50) { below(buffer.len()) } else { usize::MAX };
        *piece = Piece { buffer, fails_from, is_object: percent(50), finished: 0 };
        let started = match (call.is_outbound(), piece.is_object) {
            (true, true) => call.send(scope, piece.into()),
            (true, false) => call.send(scope, (&piece.buffer[..]).into()),
            (false, true) => call.receive(scope, piece.into()),
            (false, false) => call.receive(scope, (&mut piece.buffer[..]).into()),
        };
        Program { cx: scope.context(), model, process }.started(number, call, started.is_ok());
        let started = started.inspect_err(|&error| model.refused(scope.context(), number, error));
        Some((number, started.ok()?))
    })
}

/// Ends a scope's operations in each way that there is, or leaves that to the scope.
fn finish(scope: &mut Scope<'_, '_, Adapter>, started: &[(usize, Scoped)]) -> Result<(), Error> {
    for &(number, scoped) in started {
        let completion = match below(12) {
            0 => {
                coverage::count("panic", "scope");
                plan_panic()
            }
            1 => return scope.wait_all(),
            2 => return Ok(()),
            3..6 => Some(scope.wait(scoped)?),
            6 if scope.cancel(scoped).is_ok() => scope.test(scoped)?,
            _ => (0..below(30)).find_map(|_| {
                scope.progress();
                scope.test(scoped).unwrap()
            }),
        };
        if let Some(completion) = completion {
            model::with(|model| model.complete(scope.context(), number, &completion));
        }
    }
    Ok(())
}
