//! One binary, so that the tests share one server. Each gets a database of its own.

mod approximate;
mod check;
mod config;
mod curves;
mod differential;
mod docs;
mod examples;
mod faults;
mod generator;
mod installation;
mod packages;
mod partitions;
mod planning;
mod policies;
mod replicas;
mod scoring;
mod shards;
mod sketches;
mod supersession;
mod supersession_load;
mod support;
mod timestamps;
mod top_k;
mod tuning;
mod upgrades;
mod visibility;
