//! A kernel's grid of work items, and the tiles that its sample items touch on each buffer's grid.

use std::ops::Range;

use super::words::extents;
use super::{Explanation, KernelNote, TileNote};
use crate::report::html::{Markup, markup};

const WIDTH: f64 = 128.0;
const HEIGHT: f64 = 72.0;
/// Lines between tiles are left out where they would be closer than this.
const MIN_PITCH: f64 = 3.0;

/// The axes of `shape` to draw down and across: those that are cut into tiles, then the innermost.
fn axes(shape: &[usize], tile: &[usize]) -> [Option<usize>; 2] {
    let mut long: Vec<usize> = (0..shape.len().min(tile.len())).rev().filter(|&axis| shape[axis] > 1).collect();
    long.sort_by_key(|&axis| tile[axis] >= shape[axis]);
    match long[..] {
        [a, b, ..] => [Some(a.min(b)), Some(a.max(b))],
        _ => [None, long.first().copied()],
    }
}

/// `shape` cut into tiles, with the boxes of each sample item in its colour.
fn picture(shape: &[usize], tile: &[usize], samples: &[Vec<Vec<Range<usize>>>]) -> Markup {
    let [down, across] = axes(shape, tile);
    let (width, height) = (WIDTH, if down.is_some() { HEIGHT } else { HEIGHT / 4.0 });
    let place = |axis: Option<usize>, length: f64, region: &[Range<usize>]| {
        let fraction = axis.and_then(|axis| Some((region.get(axis)?, length / shape[axis] as f64)));
        fraction
            .map_or((0.0, length), |(range, unit)| (range.start as f64 * unit, (range.len() as f64 * unit).max(1.5)))
    };
    let lines = |axis: Option<usize>, length: f64| {
        let pitch =
            axis.map(|axis| length * tile[axis] as f64 / shape[axis] as f64).filter(|&pitch| pitch >= MIN_PITCH);
        pitch
            .into_iter()
            .flat_map(move |pitch| (1..).map(move |line| f64::from(line) * pitch).take_while(move |&at| at < length))
    };
    let mut svg = markup!("<rect class=\"ground\" width=\"{}\" height=\"{}\"/>", width, height);
    // The first item is drawn last. The second is also outlined, so that it shows where both touch the same tiles.
    for (colour, boxes) in samples.iter().enumerate().rev() {
        let rectangles = boxes.iter().map(|region| {
            let ((x, w), (y, h)) = (place(across, width, region), place(down, height, region));
            markup!("M{} {}h{}v{}h-{}z", x, y, w, h, w)
        });
        svg += markup!("<path class=\"item{} c{}\" d=\"{}\"/>", colour, colour, rectangles.collect::<Markup>());
    }
    let columns = lines(across, width).map(|x| markup!("M{} 0V{}", x, height));
    let rows = lines(down, height).map(|y| markup!("M0 {}H{}", y, width));
    svg +=
        markup!("<path class=\"mesh\" d=\"M0 0H{}V{}H0z{}\"/>", width, height, columns.chain(rows).collect::<Markup>());
    markup!("<svg width=\"{0}\" height=\"{1}\" viewBox=\"-2 -2 {0} {1}\">{2}</svg>", width + 4.0, height + 4.0, svg)
}

/// The extents of `shape`, with those that are drawn in bold.
fn drawn_extents(shape: &[usize], tile: &[usize]) -> Markup {
    let drawn = axes(shape, tile);
    let extent = |(axis, extent): (usize, &usize)| {
        let times = if axis > 0 { "×" } else { "" };
        if drawn.contains(&Some(axis)) { markup!("{}<b>{}</b>", times, extent) } else { markup!("{}{}", times, extent) }
    };
    if shape.is_empty() { markup!("1") } else { shape.iter().enumerate().map(extent).collect() }
}

impl Explanation {
    pub(super) fn tile_pictures(&self, kernel: &KernelNote) -> Markup {
        let unit = vec![1; kernel.grid.len()];
        let cell = |sample: &Vec<usize>| vec![sample.iter().map(|&at| at..at.saturating_add(1)).collect()];
        let grid = picture(&kernel.grid, &unit, &kernel.samples.iter().map(cell).collect::<Vec<_>>());
        let mut all =
            markup!("<figure>{}work items<br><small>{}</small></figure>", grid, drawn_extents(&kernel.grid, &unit));
        kernel.tiles.iter().filter_map(|note| self.tile_picture(note)).for_each(|figure| all += figure);
        markup!("<div class=\"tiles\">{}</div>", all)
    }

    fn tile_picture(&self, note: &TileNote) -> Option<Markup> {
        let buffer = self.buffer(note.buffer)?;
        let flags = [(note.indirect, ", indirect"), (note.inexact, ", inexact")];
        Some(markup!(
            "<figure>{}{} {}<br><small>{}<br>tile {}{}</small></figure>",
            picture(&buffer.shape, &buffer.tile, &note.boxes),
            if note.written { "writes" } else { "reads" },
            self.link(buffer.id),
            drawn_extents(&buffer.shape, &buffer.tile),
            extents(&buffer.tile),
            flags.into_iter().filter_map(|(holds, flag)| holds.then_some(flag)).collect::<String>()
        ))
    }
}
