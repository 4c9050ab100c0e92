//! Two workers linked by a static mailbox, without `std` or an allocator.
//!
//! On a microcontroller each core would run one of them. Here one thread polls both in turn.

#![cfg_attr(target_os = "none", no_std, no_main)]

use core::mem::MaybeUninit;

use spinwire_core::transport::Mailbox;
use spinwire_core::{
    Config, Connect, Context, Error, Event, EventKind, Handler, Host, Limits, Message, Worker,
};

const LIMITS: Limits = Limits::TINY;
const WORKER_BYTES: usize = LIMITS.bytes::<Mailbox>();
const READING: u16 = 1;
const READINGS: u32 = 1000;

/// Stands in for a hardware timer.
struct Ticks(u64);

impl Host for Ticks {
    fn now_ns(&mut self) -> u64 {
        self.0 += 1000;
        self.0
    }
}

/// Everything that the link and both workers live in.
struct Statics {
    mailbox: [MaybeUninit<u8>; Mailbox::BYTES],
    workers: [[MaybeUninit<u8>; WORKER_BYTES]; 2],
    clocks: [Ticks; 2],
}

/// Adds up readings until the sensor closes.
#[derive(Default)]
struct Logger {
    sum: u32,
    closed: bool,
}

impl Handler<Mailbox> for Logger {
    fn on_message(&mut self, cx: &mut Context<Mailbox>, message: Message<'_>) {
        match (message.id(), message.data()) {
            (READING, Some(&[a, b, c, d])) => self.sum += u32::from_le_bytes([a, b, c, d]),
            _ => cx.drop_unknown(message),
        }
    }

    fn on_event(&mut self, _: &mut Context<Mailbox>, event: Event) {
        self.closed |= event.kind == EventKind::Closed;
    }
}

fn run(
    Statics { mailbox, workers: [memory_a, memory_b], clocks: [clock_a, clock_b] }: &'static mut Statics,
) -> Result<u32, Error> {
    // No stranger can connect, so the seeds only have to differ.
    let [end_a, end_b] = Mailbox::pair(mailbox)?;
    let mut sensor = Worker::new(Config::new(LIMITS, [1; 3]), memory_a, clock_a, end_a)?;
    let mut logging = Worker::new(Config::new(LIMITS, [2; 3]), memory_b, clock_b, end_b)?;
    logging.listen(&())?;
    let peer = sensor.connect_with(Connect::listener(()))?;

    let (mut logger, mut next) = (Logger::default(), 1);
    for _ in 0..10 * READINGS {
        while next <= READINGS {
            match sensor.try_send(peer, READING, &next.to_le_bytes()) {
                Ok(()) if next == READINGS => {
                    _ = sensor.close(peer, core::time::Duration::from_secs(1))?
                }
                Ok(()) => {}
                Err(Error::Full | Error::NotConnected) => break,
                Err(error) => return Err(error),
            }
            next += 1;
        }
        sensor.progress(&mut spinwire_core::Hold);
        logging.progress(&mut logger);
        if logger.closed {
            return Ok(logger.sum);
        }
    }
    Err(Error::Timeout)
}

#[allow(unsafe_code)]
fn run_once() -> Result<u32, Error> {
    use core::sync::atomic::{AtomicBool, Ordering};
    static TAKEN: AtomicBool = AtomicBool::new(false);
    static mut STATICS: Statics = Statics {
        mailbox: [MaybeUninit::uninit(); Mailbox::BYTES],
        workers: [[MaybeUninit::uninit(); WORKER_BYTES]; 2],
        clocks: [Ticks(0), Ticks(0)],
    };
    assert!(!TAKEN.swap(true, Ordering::Relaxed));
    let statics = &raw mut STATICS;
    // SAFETY: the flag lets only one caller get here.
    run(unsafe { &mut *statics })
}

#[cfg(not(target_os = "none"))]
fn main() -> Result<(), Error> {
    let (sum, own_bytes) = (run_once()?, size_of::<Worker<Mailbox>>());
    println!(
        "sum {sum}; a worker takes {WORKER_BYTES} + {own_bytes} bytes, and the mailbox {}",
        Mailbox::BYTES
    );
    Ok(())
}

#[cfg(target_os = "none")]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    core::hint::black_box(run_once().ok());
    loop {
        core::hint::spin_loop();
    }
}

#[cfg(target_os = "none")]
#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {
        core::hint::spin_loop();
    }
}

#[test]
fn every_reading_crosses_the_mailbox_before_the_close() {
    assert_eq!(run_once(), Ok(READINGS * (READINGS + 1) / 2));
}
