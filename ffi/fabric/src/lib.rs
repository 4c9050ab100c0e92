//! The libfabric provider `spinwire`. Each endpoint is one worker.
//!
//! Imports point down this list:
//!
//! | Module | Job |
//! |---|---|
//! | `entry` | Turns each C call into a safe one, under its domain's lock |
//! | `domain` | Owns a domain's objects; progress, waiting and registration across endpoints |
//! | `endpoint` | Turns libfabric's operations into the worker's, and its completions back |
//! | `resources` | What endpoints share: address vectors, completion queues, counters, regions |
//! | `attributes`, `atomic`, `address`, `wire`, `settings` | What is offered, and its formats |
//! | `lock`, `memory`, `library` | The unsafe parts: the lock, the program's memory, calls to libfabric |
//! | `error`, `abi` | Error numbers, and libfabric's headers restated |

mod abi;
mod address;
mod atomic;
mod attributes;
mod domain;
mod endpoint;
mod entry;
mod error;
mod library;
mod lock;
mod memory;
mod resources;
mod settings;
mod wire;
