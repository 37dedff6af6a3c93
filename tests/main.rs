//! One binary, so that the tests share one server. Each gets a database of its own.

mod config;
mod curves;
mod installation;
mod policies;
mod scoring;
mod support;
mod visibility;
