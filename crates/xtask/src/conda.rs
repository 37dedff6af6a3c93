//! Installs conda-forge packages into a directory.

use std::path::Path;

use anyhow::{Context, Result};
use rattler::install::{IndicatifReporter, Installer};
use rattler::package_cache::PackageCache;
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo::Solver};
use rattler_virtual_packages::{VirtualPackageOverrides, VirtualPackages};

/// Installs `packages` and what they need into `prefix`, keeping downloads under `cache`.
pub fn install(cache: &Path, prefix: &Path, packages: &[&str]) -> Result<()> {
    let specs = packages
        .iter()
        .map(|package| MatchSpec::from_str(package, ParseStrictness::Lenient))
        .collect::<Result<Vec<_>, _>>()?;
    let config = ChannelConfig::default_with_root_dir(cache.to_owned());
    let channel = Channel::from_str("conda-forge", &config)?;
    let platform = Subdir::current().context("conda-forge has no packages for this platform")?;
    let machine = VirtualPackages::detect(&VirtualPackageOverrides::default(), None)?;

    tokio::runtime::Runtime::new()?.block_on(async {
        let gateway = Gateway::builder().with_cache_dir(cache.join("repodata")).finish();
        let query = gateway.query([channel], [platform, Subdir::NoArch], specs.clone());
        let available = query.recursive(true).await?;
        let solved = Solver.solve(SolverTask {
            specs,
            virtual_packages: machine.into_generic_virtual_packages().collect(),
            ..SolverTask::from_iter(&available.repodata)
        })?;
        Installer::new()
            .with_package_cache(PackageCache::new(cache.join("packages")))
            .with_reporter(IndicatifReporter::builder().finish())
            .install(prefix, solved.records)
            .await?;
        Ok(())
    })
}
