//! An explanation as one self-contained page.

use indexmap::IndexMap;

use super::words::{cost, extents, kernels, list};
use super::{BufferNote, Explanation, KernelNote, Reason};
use crate::plan::BufferId;
use crate::report::html::{COLOURS, Column, Markup, Page, Table, markup};

/// The most rows of a table, and the most kernels whose tiles are drawn. A browser crawls beyond these.
const MAX_ROWS: usize = 3000;
const MAX_CARDS: usize = 200;
/// The longest list of names, in bytes, that is shown open.
const MAX_UNFOLDED: usize = 100;

/// Says so if a section shows only `most` of its `count` entries.
fn shortened(page: &mut Page, count: usize, most: usize) {
    if count > most {
        page.paragraph(format!("Only the first {most} of {count} are shown. The JSON has them all."));
    }
}

fn lines(lines: impl IntoIterator<Item = String>) -> Markup {
    lines.into_iter().map(|line| markup!("<div>{}</div>", line)).collect()
}

/// `names` after `lead`. A long list shows its count and its last name until it is opened.
fn folded(lead: &str, names: &[String]) -> Markup {
    match (names.join(", "), names) {
        (_, []) => Markup::default(),
        (all, [rest @ .., last]) if all.len() > MAX_UNFOLDED && !rest.is_empty() => {
            markup!("<details><summary>{}{} and {} more</summary>{}</details>", lead, last, rest.len(), all)
        }
        (all, _) => markup!("<div>{}{}</div>", lead, all),
    }
}

impl Explanation {
    /// A page that needs no script and no network, with the memory timeline, the kernels before and after, each
    /// kernel's stages and tiles, and every buffer's reason.
    pub fn to_html(&self, title: &str) -> String {
        let mut page = Page::new(title);
        page.headlines(&self.figures().map(|(label, [before, after])| (label, format!("{before} → {after}"))));
        page.paragraph(format!("From the plan that stores every operation to the chosen one. {}", self.settings()));
        page.section("Memory").paragraph("Offset in the arena, against the kernels in the order that they run.");
        page.push(self.arena());
        self.before_and_after(&mut page);
        self.cards(&mut page);
        let (given, made): (Vec<_>, Vec<_>) =
            self.buffers.iter().partition(|buffer| matches!(buffer.reason, Reason::Input | Reason::Weight));
        let (locals, globals): (Vec<_>, Vec<_>) = made.into_iter().partition(|buffer| buffer.reason.is_local());
        self.made_buffers(page.section("Buffers"), &globals);
        if !locals.is_empty() {
            self.made_buffers(page.section("Locals"), &locals);
        }
        self.given_buffers(&mut page, &given);
        page.finish()
    }

    /// A buffer's number, which leads to its row and shows its name when pointed at.
    pub(super) fn link(&self, id: BufferId) -> Markup {
        markup!("<a href=\"#b{0}\" title=\"{1}\">b{0}</a>", id.0, self.label(id))
    }

    fn links(&self, ids: &[BufferId]) -> Markup {
        ids.iter().map(|&id| markup!("{} ", self.link(id))).collect()
    }

    fn before_and_after(&self, page: &mut Page) {
        page.section("Before and after").paragraph(
            "Each kernel is as wide as its cost. One from before has the colour of the kernel that it went into, or is \
             grey if it was rewritten away.",
        );
        page.push(self.strips());
        if let Some(at) = &self.at {
            page.paragraph(at.to_string());
        }
        let mut merged = vec![(Vec::new(), 0.0); self.kernels.len() + 1];
        for eager in &self.eager_kernels {
            let gone = eager.into.is_empty().then_some(&self.kernels.len()).copied();
            for (at, into) in eager.into.iter().copied().chain(gone).enumerate() {
                let Some((names, cost)) = merged.get_mut(into) else { continue };
                names.push(if at == 0 { eager.name.clone() } else { format!("{} (again)", eager.name) });
                *cost += if at == 0 { eager.cost } else { 0.0 };
            }
        }
        let mut table = Table::new([
            Column::text("kernel"),
            Column::text("writes"),
            Column::number("replaces"),
            Column::text("these kernels"),
            Column::number("cost before"),
            Column::number("cost after"),
        ]);
        for (at, (names, before)) in merged.iter().enumerate().take(MAX_ROWS) {
            let (title, writes, after) = match self.kernels.get(at) {
                Some(kernel) => {
                    let title =
                        markup!("<a class=\"key c{}\" href=\"#code{}\">k{}</a>", at % (COLOURS - 1), kernel.code, at);
                    (title, self.links(&kernel.writes), kernel.cost)
                }
                None if names.is_empty() => continue,
                None => (markup!("<span class=\"key c{}\">none</span>", COLOURS - 1), Markup::default(), 0.0),
            };
            let figures = [cost(*before), cost(after)].map(|figure| markup!("{}", figure));
            table.row([title, writes, markup!("{}", names.len()), folded("", names)].into_iter().chain(figures));
        }
        page.push(table);
        shortened(page, self.kernels.len(), MAX_ROWS);
    }

    fn cards(&self, page: &mut Page) {
        page.section("Stages and tiles").paragraph(markup!(
            "Each work item runs the stages in order. The grids show the tiles that items touch, along the axes in bold. \
             <span class=\"key c0\">one item</span><span class=\"key c1\">the next</span>"
        ));
        let mut launches: IndexMap<usize, Vec<usize>> = IndexMap::new();
        self.kernels.iter().enumerate().for_each(|(at, kernel)| launches.entry(kernel.code).or_default().push(at));
        for equal in launches.values().take(MAX_CARDS) {
            page.push(self.card(&self.kernels[equal[0]], equal));
        }
        shortened(page, launches.len(), MAX_CARDS);
    }

    fn card(&self, kernel: &KernelNote, launches: &[usize]) -> Markup {
        let headings =
            [Column::text("stage"), Column::text("fills"), Column::number("region"), Column::number("folds")];
        let mut stages = Table::new(headings.into_iter().chain([Column::text("reads")]));
        for stage in &kernel.stages {
            let local = self.buffer(stage.target).is_some_and(|target| target.reason.is_local());
            stages.row([
                markup!("{}", stage.work),
                markup!("{} <small>{}</small>", self.link(stage.target), if local { "local" } else { "" }),
                markup!("{}", extents(&stage.region)),
                markup!("{}", if stage.folded.is_empty() { String::new() } else { extents(&stage.folded) }),
                self.links(&stage.reads),
            ]);
        }
        let trips = if kernel.trips == 1 { String::new() } else { format!(" over {} trips", kernel.trips) };
        let again = if launches.len() > 1 { format!("; also {}", kernels(&launches[1..])) } else { String::new() };
        let rules =
            if kernel.rules.is_empty() { markup!("") } else { markup!("<p>Rules: {}</p>", kernel.rules.join(", ")) };
        markup!(
            "<section class=\"card\" id=\"code{}\"><h3>k{} → {} <small>cost {}{}{}</small></h3>{}{}{}</section>\n",
            kernel.code,
            launches[0],
            list(kernel.writes.iter().map(|&write| self.label(write))),
            cost(kernel.cost),
            trips,
            again,
            rules,
            stages,
            self.tile_pictures(kernel)
        )
    }

    fn made_buffers(&self, page: &mut Page, buffers: &[&BufferNote]) {
        let mut table = Table::new(["buffer", "holds", "why it is stored", "shares memory"].map(Column::text));
        for buffer in buffers.iter().take(MAX_ROWS) {
            let refused = buffer.refused.iter().map(|refusal| format!("no {}", self.refusal(refusal)));
            table.row([
                markup!("{}<small>{}</small>", self.anchor(buffer), lines([buffer.measure(), buffer.traffic()])),
                markup!("{}<small>{}</small>", buffer.contents(), folded("fuses ", &buffer.fuses)),
                lines(self.why(buffer)),
                markup!("{}<small>{}</small>", lines(self.sharing(buffer)), lines(refused)),
            ]);
        }
        page.push(markup!("<div class=\"even\">{}</div>", table));
        shortened(page, buffers.len(), MAX_ROWS);
    }

    fn given_buffers(&self, page: &mut Page, buffers: &[&BufferNote]) {
        let mut table = Table::new(["buffer", "role", "size", "read by"].map(Column::text));
        for buffer in buffers.iter().take(MAX_ROWS) {
            let rest = [buffer.reason.to_string(), buffer.measure(), kernels(&buffer.readers)];
            table.row([self.anchor(buffer)].into_iter().chain(rest.map(|cell| markup!("{}", cell))));
        }
        page.section("Inputs and weights").push(table);
        shortened(page, buffers.len(), MAX_ROWS);
    }

    fn anchor(&self, buffer: &BufferNote) -> Markup {
        markup!("<b id=\"b{0}\">b{0}</b> {1}", buffer.id.0, buffer.name)
    }
}
