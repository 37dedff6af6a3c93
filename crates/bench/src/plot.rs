//! The documentation's pictures.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use rank::curve::{Curve, Fade};
use rank::name::Keyword;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 5] = [
    RGBColor(90, 90, 90),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
];
const FONT: (&str, u32) = ("sans-serif", 16);

fn frame<'a, 'b>(
    area: &'a DrawingArea<SVGBackend<'b>, Shift>,
) -> Result<ChartBuilder<'a, 'static, SVGBackend<'b>>> {
    area.fill(&WHITE)?;
    let mut frame = ChartBuilder::on(area);
    frame.margin(14).x_label_area_size(44).y_label_area_size(54);
    Ok(frame)
}

/// The four curves, over four half-lives.
pub fn curves(path: &Path) -> Result<()> {
    let area = SVGBackend::new(path, (640, 320)).into_drawing_area();

    let mut chart = frame(&area)?.build_cartesian_2d(0.0..4.0, 0.0..1.0)?;
    chart
        .configure_mesh()
        .x_desc("age in half-lives")
        .y_desc("recency")
        .x_labels(5)
        .y_labels(3)
        .label_style(FONT)
        .max_light_lines(0)
        .draw()?;
    for (&(name, curve), &colour) in Curve::WORDS.iter().zip(&COLOURS[1..]) {
        let fade = Fade { curve, ..Fade::plain(1.0) };
        let points =
            (0..=100).map(|step| f64::from(step) / 25.0).map(|age| (age, fade.recency(age)));
        let line = chart.draw_series(LineSeries::new(points, colour.stroke_width(3)))?;
        line.label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(3)));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .label_font(FONT)
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}
