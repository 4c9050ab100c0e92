//! Waiting allocates nothing, and an idle driver does nothing.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[tokio::test]
async fn traffic_allocates_nothing() {
    let [a, b] = [TransportKind::Shm; 2].map(builder).map(on_tokio);
    let (to_b, to_a) = connect(&a, &b).await;
    tokio::spawn(async move {
        let mut messages = to_a.messages();
        while let Some(Ok(message)) = messages.recv().await {
            messages.reuse(to_a.send_tagged(7, message.into_buffer()).await.unwrap());
        }
    });
    let (mut buffer, mut before) = (Buffer::zeroed(8), 0);
    for round in 0..1000 {
        // Until then tokio's own queues may grow.
        if round == 200 {
            before = ALLOCATIONS.get();
        }
        buffer = to_b.send(1, buffer).await.unwrap();
        let answer = tokio::time::timeout(PATIENCE, to_b.recv_tagged(7, buffer)).await;
        buffer = answer.unwrap().unwrap().buffer;
    }
    assert_eq!(ALLOCATIONS.get(), before);
}

#[tokio::test]
async fn idle_driver_is_not_polled_until_a_message_comes() {
    let (worker, driver) = AsyncWorker::new(builder(TransportKind::Shm).build().unwrap());
    let (mut running, polls) =
        (Box::pin(driver.run_on_tokio().unwrap()), Arc::<AtomicU32>::default());
    let counter = Arc::clone(&polls);
    tokio::spawn(poll_fn(move |task| {
        counter.fetch_add(1, Ordering::Relaxed);
        running.as_mut().poll(task)
    }));
    let (to_other, from_other) = connect(&worker, &on_tokio(builder(TransportKind::Shm))).await;
    let receiving = tokio::spawn(async move { to_other.recv_tagged_alloc(7).await });

    let start = Instant::now();
    while polls.swap(0, Ordering::Relaxed) != 0 {
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert!(start.elapsed() < PATIENCE, "the driver never rests");
    }
    from_other.send_tagged(7, Buffer::copy_of(b"wake")).await.unwrap();
    let received = tokio::time::timeout(PATIENCE, receiving).await.unwrap().unwrap();
    assert_eq!(received.unwrap().data(), b"wake");
}
