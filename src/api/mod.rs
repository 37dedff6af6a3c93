//! The C functions behind the declarations in `sql/`, one file per topic.

mod check;
mod guard;
mod parsed;
mod policy;
mod score;
mod sketch;
mod suggest;
mod supersession;
mod timestamp;
mod tune;
mod verify;
