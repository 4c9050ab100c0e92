//! The module `futures`: on tokio, and polled by hand where a test needs an exact order.

mod connections;
mod dropping;
mod operations;
mod quiet;
mod support;
mod topics;

#[path = "../../examples/risk_service.rs"]
mod risk_service;

#[test]
fn example_serves_its_client() {
    risk_service::main().unwrap();
}
