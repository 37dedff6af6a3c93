//! One binary, so that the tests share one server. Each gets a database of its own.

mod config;
mod curves;
mod differential;
mod generator;
mod installation;
mod planning;
mod policies;
mod scoring;
mod sketches;
mod support;
mod top_k;
mod visibility;
