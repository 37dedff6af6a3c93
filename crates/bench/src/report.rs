//! Prints results as Markdown tables.

pub fn heading(title: &str, columns: &[&str]) {
    println!("\n### {title}\n\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

/// Three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = (2.0 - value.abs().max(1e-3).log10().floor()).max(0.0) as usize;
    format!("{value:.decimals$}")
}

pub fn ratio(value: f64) -> String {
    format!("{}x", figure(value))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
