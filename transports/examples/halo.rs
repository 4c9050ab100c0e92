//! Heat spreads over a plate that is cut into strips, one for each rank. Before each step, the ranks
//! swap their edge rows. The result must equal that of one rank working alone, bit for bit.
//!
//! The ranks are threads here. As processes, on one host or many, they would need only another way
//! to learn each other's addresses, which print and parse as text.

use std::error::Error;
use std::time::Duration;

use spinwire::{Address, Endpoint, Hold, Match, Worker};

const RANKS: usize = 4;
const ROWS_PER_RANK: usize = 32;
const COLUMNS: usize = 512;
const STEPS: u64 = 200;
const TIMEOUT: Duration = Duration::from_secs(30);

type Row = [f64; COLUMNS];

/// Some rows of the plate, between copies of the two rows that border them.
struct Strip {
    above: Row,
    rows: Vec<Row>,
    below: Row,
}

impl Strip {
    fn new(first_row: usize, rows: usize) -> Self {
        let heat = |row: usize| std::array::from_fn(|column| (row * column % 101) as f64);
        let rows = (first_row..first_row + rows).map(heat).collect();
        Self { above: [0.0; COLUMNS], rows, below: [0.0; COLUMNS] }
    }

    /// Gives each cell the mean of its four neighbours.
    fn relax(&mut self) {
        let old = [&[self.above], &self.rows[..], &[self.below]].concat();
        for (row, [up, same, down]) in self.rows.iter_mut().zip(old.array_windows()) {
            for at in 1..COLUMNS - 1 {
                row[at] = (up[at] + down[at] + same[at - 1] + same[at + 1]) / 4.0;
            }
        }
    }

    /// Sends the edge rows straight from the strip, and receives the borders straight into it.
    fn exchange(
        &mut self,
        worker: &mut Worker,
        [upper, lower]: [Option<Endpoint>; 2],
        step: u64,
    ) -> Result<(), spinwire::Error> {
        let sides = [
            (upper, &self.rows[0], &mut self.above),
            (lower, &self.rows[ROWS_PER_RANK - 1], &mut self.below),
        ];
        worker.scope(&mut Hold, TIMEOUT, |scope| {
            for (neighbour, edge, border) in sides {
                if let Some(neighbour) = neighbour {
                    let _ = scope.recv_tagged(Match::tag(step).from(neighbour), border)?;
                    let _ = scope.send_tagged(neighbour, step, edge)?;
                }
            }
            scope.wait_all()
        })
    }
}

fn run_rank(
    rank: usize,
    mut worker: Worker,
    addresses: &[Address],
) -> Result<Vec<Row>, spinwire::Error> {
    // Neighbours connect to each other at once, and end up with one connection.
    let mut connect = |rank| addresses.get(rank).map(|to| worker.connect(to)).transpose();
    let neighbours = [connect(rank.wrapping_sub(1))?, connect(rank + 1)?];

    let mut strip = Strip::new(rank * ROWS_PER_RANK, ROWS_PER_RANK);
    for step in 0..STEPS {
        strip.exchange(&mut worker, neighbours, step)?;
        strip.relax();
    }

    for neighbour in neighbours.into_iter().flatten() {
        let closing = worker.close(neighbour, TIMEOUT)?;
        worker.wait_for(&mut Hold, closing, TIMEOUT)?.checked()?;
    }
    Ok(strip.rows)
}

/// Runs the ranks, and checks their plate against the serial one.
pub fn main() -> Result<(), Box<dyn Error>> {
    // The ranks sleep while they wait, since there may be more of them than cores.
    let workers = (0..RANKS).map(|_| Worker::builder().may_sleep(true).build());
    let workers = workers.collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<Address> = workers.iter().map(|worker| worker.address()).collect();

    let ranks = workers.into_iter().enumerate().map(|(rank, worker)| {
        let addresses = addresses.clone();
        std::thread::spawn(move || run_rank(rank, worker, &addresses))
    });
    let mut plate = Vec::new();
    for rank in ranks.collect::<Vec<_>>() {
        plate.extend(rank.join().expect("no rank panics")?);
    }

    let mut serial = Strip::new(0, RANKS * ROWS_PER_RANK);
    (0..STEPS).for_each(|_| serial.relax());
    if plate != serial.rows {
        return Err("the ranks' plate differs from the serial one".into());
    }
    println!("after {STEPS} steps, {RANKS} ranks agree with the serial result");
    Ok(())
}
