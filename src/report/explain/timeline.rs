//! The pictures that have time across them: the arena, and the kernels before and after.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::{AliasNote, BufferNote, Explanation, Reason, words};
use crate::ir::AliasForm;
use crate::report::html::{COLOURS, Markup, markup};
use crate::report::text::bytes;

const WIDTH: f64 = 1180.0;
const LEFT: f64 = 72.0;
const SPAN: f64 = WIDTH - LEFT - 4.0;
const TOP: f64 = 8.0;
const ARENA_HEIGHT: f64 = 260.0;
/// The most buffers, or kernels, in one picture.
const MAX_SHAPES: usize = 5000;
/// About how wide a character of a label is.
const CHARACTER: f64 = 7.2;

/// The legend, by colour.
const KINDS: [&str; 5] = ["stored by choice", "output", "locals of all workers", "pinned", "control flow"];
const LOCALS: usize = 2;

/// A box of the arena.
struct Block {
    /// In kernels.
    time: Range<f64>,
    bytes: Range<f64>,
    kind: usize,
    shared: bool,
    label: String,
    tip: String,
    anchor: String,
}

/// As much of `text` as fits in `width`, without its middle: the names in a model tend to differ at the end.
fn fitted(text: &str, width: f64) -> String {
    let (room, characters) = (((width - 4.0) / CHARACTER) as usize, text.chars().collect::<Vec<_>>());
    let first_word = text.split(' ').next().unwrap_or(text);
    match room.checked_sub(first_word.chars().count()) {
        _ if characters.len() <= room => text.into(),
        Some(rest @ 8..) => {
            format!("{first_word} …{}", String::from_iter(&characters[characters.len() - (rest - 2)..]))
        }
        Some(_) => first_word.into(),
        None => String::new(),
    }
}

/// A box with `text` in its middle.
fn labelled(dashed: bool, [x, y, width, height]: [f64; 4], text: &str) -> Markup {
    let class = if dashed { "box shared" } else { "box" };
    let mut svg =
        markup!("<rect class=\"{}\" x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\"/>", class, x, y, width, height);
    if !text.is_empty() {
        svg += markup!(
            "<text class=\"mid ink\" x=\"{}\" y=\"{}\">{}</text>",
            x + width / 2.0,
            y + height / 2.0 + 4.0,
            text
        );
    }
    svg
}

impl Explanation {
    /// A block for each global buffer in the arena, and one for the locals of each kernel.
    fn blocks(&self) -> Vec<Block> {
        let overwrites = |buffer: &BufferNote| {
            let destroys = |alias: &&AliasNote| matches!(alias.form, AliasForm::Overwrite | AliasForm::InPlace);
            buffer.alias.as_ref().filter(destroys).map(|alias| alias.donor)
        };
        let donors: FxHashSet<_> = self.buffers.iter().filter_map(overwrites).collect();
        let (mut blocks, mut locals) = (Vec::new(), BTreeMap::<usize, (usize, Range<f64>)>::new());
        for buffer in self.buffers.iter().filter(|buffer| buffer.bytes > 0) {
            let (Some(&first), Some(&last)) = (buffer.offsets.iter().min(), buffer.offsets.iter().max()) else {
                continue;
            };
            let bytes = first as f64..last as f64 + buffer.bytes as f64;
            if buffer.reason.is_local() {
                let (count, all) = locals.entry(buffer.live.start).or_insert((0, bytes.clone()));
                (*count, *all) = (*count + 1, all.start.min(bytes.start)..all.end.max(bytes.end));
                continue;
            }
            // A buffer and the one that is written over it each get half of that kernel's column.
            let half = |shares: bool| if shares { 0.5 } else { 0.0 };
            let start = buffer.live.start as f64 + half(overwrites(buffer).is_some());
            blocks.push(Block {
                time: start..buffer.live.end as f64 - half(donors.contains(&buffer.id)),
                bytes,
                kind: match buffer.reason {
                    Reason::Output => 1,
                    Reason::Pinned => 3,
                    Reason::ControlFlow => 4,
                    _ => 0,
                },
                shared: buffer.alias.is_some(),
                label: self.label(buffer.id),
                tip: format!("{}; {}", buffer.measure(), self.why(buffer).join("; ")),
                anchor: buffer.id.to_string(),
            });
        }
        blocks.extend(locals.into_iter().map(|(kernel, (count, all))| Block {
            time: kernel as f64..kernel as f64 + 1.0,
            kind: LOCALS,
            shared: false,
            label: format!("{count} local{}", if count == 1 { "" } else { "s" }),
            tip: format!("{} inside k{kernel}", bytes(all.end - all.start)),
            anchor: format!("code{}", self.kernels.get(kernel).map_or(0, |kernel| kernel.code)),
            bytes: all,
        }));
        blocks
    }

    /// The arena: across, the kernels that each block lives through, and up, its bytes.
    pub(super) fn arena(&self) -> Markup {
        let mut drawn = self.blocks();
        let size = drawn.iter().map(|block| block.bytes.end).fold(1.0, f64::max);
        // Parts and windows lie on top of their wholes.
        drawn.sort_by(|a, b| (b.bytes.end - b.bytes.start).total_cmp(&(a.bytes.end - a.bytes.start)));
        let left_out = drawn.len().saturating_sub(MAX_SHAPES);
        drawn.truncate(MAX_SHAPES);
        let (column, bottom) = (SPAN / self.kernels.len().max(1) as f64, TOP + ARENA_HEIGHT);
        let y = |offset: f64| bottom - ARENA_HEIGHT * offset / size;

        let mut svg = Markup::default();
        let step = 2f64.powf((size / 6.0).log2().ceil()).max(1.0);
        for offset in (0..=6).map(|tick| f64::from(tick) * step).filter(|&offset| offset <= size) {
            svg += markup!("<path class=\"rule\" d=\"M{} {}h{}\"/>", LEFT, y(offset), SPAN);
            svg +=
                markup!("<text class=\"end\" x=\"{}\" y=\"{}\">{}</text>", LEFT - 6.0, y(offset) + 4.0, bytes(offset));
        }
        for kernel in (0..self.kernels.len()).step_by((48.0 / column).ceil() as usize) {
            let x = LEFT + column * kernel as f64;
            svg += markup!("<path class=\"rule\" d=\"M{} {}V{}\"/>", x, TOP, bottom + 5.0);
            svg += markup!("<text class=\"mid\" x=\"{}\" y=\"{}\">k{}</text>", x + column / 2.0, bottom + 17.0, kernel);
        }
        for block in &drawn {
            let (x, width) =
                (LEFT + column * block.time.start, (column * (block.time.end - block.time.start)).max(1.0));
            let (top, height) = (y(block.bytes.end), (y(block.bytes.start) - y(block.bytes.end)).max(1.0));
            let text = if height >= 11.0 { fitted(&block.label, width) } else { String::new() };
            svg += markup!(
                "<a href=\"#{}\" class=\"c{}\"><title>{}: {}</title>{}</a>\n",
                block.anchor,
                block.kind,
                block.label,
                block.tip,
                labelled(block.shared, [x, top, width, height], &text)
            );
        }
        svg += markup!("<path class=\"axis\" d=\"M{} {}V{}h{}\"/>", LEFT, TOP, bottom, SPAN);
        let used = KINDS.iter().enumerate().filter(|&(at, _)| drawn.iter().any(|block| block.kind == at));
        let legend = used.map(|(colour, name)| markup!("<span class=\"key c{}\">{}</span>", colour, name));
        let note = if left_out > 0 { format!(" The {left_out} smallest are not drawn.") } else { String::new() };
        markup!(
            "<figure><svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"Arena offset against time\">{}</svg>{}\
             <small>A dashed box shares another buffer's memory.{}</small></figure>\n",
            WIDTH,
            bottom + 22.0,
            svg,
            legend.collect::<Markup>(),
            note
        )
    }

    /// The kernels of both plans end to end, each as wide as its cost. An eager kernel has the colour of the kernel
    /// that it went into.
    pub(super) fn strips(&self) -> Markup {
        let before =
            self.eager_kernels.iter().map(|eager| (eager.name.clone(), eager.cost, eager.into.first().copied()));
        let after = self.kernels.iter().enumerate().map(|(at, kernel)| (format!("k{at}"), kernel.cost, Some(at)));
        let scale = SPAN / self.before.cost.max(self.after.cost).max(f64::MIN_POSITIVE);
        let mut svg = Markup::default();
        for (title, top, kernels) in [("before", 2.0, before.collect::<Vec<_>>()), ("after", 36.0, after.collect())] {
            svg += markup!("<text class=\"end\" x=\"{}\" y=\"{}\">{}</text>", LEFT - 6.0, top + 18.0, title);
            let mut x = LEFT;
            for run in kernels.chunks(kernels.len().div_ceil(MAX_SHAPES).max(1)) {
                let (name, cost) =
                    (words::list(run.iter().map(|own| &own.0)), run.iter().map(|own| own.1).sum::<f64>());
                let (width, colour) =
                    ((cost * scale).max(0.0), run[0].2.map_or(COLOURS - 1, |into| into % (COLOURS - 1)));
                let shape = labelled(false, [x, top, width, 28.0], &fitted(&name, width));
                svg += markup!(
                    "<g class=\"c{}\"><title>{}: cost {}</title>{}</g>\n",
                    colour,
                    name,
                    words::cost(cost),
                    shape
                );
                x += width;
            }
        }
        markup!(
            "<figure><svg viewBox=\"0 0 {} 66\" role=\"img\" aria-label=\"Kernels by cost\">{}</svg></figure>\n",
            WIDTH,
            svg
        )
    }
}
