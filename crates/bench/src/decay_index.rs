//! The decay index.

use anyhow::Result;

use crate::server::Server;

pub fn run(_: &mut Server) -> Result<()> {
    Ok(())
}
