//! Scatter, line and step plots as inline SVG. Hovering over a point shows its label and values.

use super::axis::Scale;
use super::{Axis, COLOURS, Markup, ToMarkup, markup};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 380.0;
const LEFT: f64 = 84.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 24.0;
const BOTTOM: f64 = HEIGHT - 48.0;
/// The width and the height of a point's label.
const LABEL: (f64, f64) = (16.0, 12.0);

/// One datum.
pub(crate) struct Point {
    x: f64,
    y: f64,
    label: String,
    marked: bool,
    /// Words beside the point, and the id of the element that they lead to.
    link: Option<(String, String)>,
}

impl Point {
    pub(crate) fn new(x: f64, y: f64, label: &str) -> Self {
        Self { x, y, label: label.into(), marked: false, link: None }
    }

    /// Writes `words` beside the point, and makes both a link to the element with this `id`.
    pub(crate) fn linked(self, words: &str, id: &str) -> Self {
        Self { link: Some((words.into(), id.into())), ..self }
    }

    /// Draws the point larger and ringed, as for a model's pick.
    pub(crate) fn marked(self) -> Self {
        Self { marked: true, ..self }
    }
}

/// Points of one colour, with a name for the legend.
pub(crate) struct Series {
    name: String,
    steps: bool,
    points: Vec<Point>,
}

impl Series {
    pub(crate) fn scatter(name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        Self { name: name.into(), steps: false, points: points.into_iter().collect() }
    }

    /// Points whose y holds until the next one's x: a Pareto front, given by increasing x.
    pub(crate) fn steps(name: &str, points: impl IntoIterator<Item = Point>) -> Self {
        Self { steps: true, ..Self::scatter(name, points) }
    }
}

/// Series over two axes.
pub(crate) struct Plot {
    caption: String,
    x: Axis,
    y: Axis,
    series: Vec<Series>,
    hidden: usize,
}

impl Plot {
    pub(crate) fn new(caption: &str, x: Axis, y: Axis) -> Self {
        Self { caption: caption.into(), x, y, series: Vec::new(), hidden: 0 }
    }

    /// Adds a series. Points that an axis cannot show are left out, and the caption counts them.
    pub(crate) fn series(&mut self, mut series: Series) {
        let given = series.points.len();
        series.points.retain(|point| self.x.shows(point.x) && self.y.shows(point.y));
        self.hidden += given - series.points.len();
        self.series.push(series);
    }

    fn frame(&self) -> Frame {
        let points = || self.series.iter().flat_map(|series| &series.points);
        Frame { x: self.x.fit(points().map(|point| point.x)), y: self.y.fit(points().map(|point| point.y)) }
    }

    fn axes(&self, frame: &Frame) -> Markup {
        let mut svg = Markup::default();
        for tick in frame.x.ticks() {
            let x = frame.x(tick);
            svg += markup!("<path class=\"rule\" d=\"M{} {}V{}\"/>", x, TOP, BOTTOM);
            svg += markup!("<text class=\"mid\" x=\"{}\" y=\"{}\">{}</text>", x, BOTTOM + 17.0, self.x.text(tick));
        }
        for tick in frame.y.ticks() {
            let y = frame.y(tick);
            svg += markup!("<path class=\"rule\" d=\"M{} {}H{}\"/>", LEFT, y, RIGHT);
            svg += markup!("<text class=\"end\" x=\"{}\" y=\"{}\">{}</text>", LEFT - 6.0, y + 4.0, self.y.text(tick));
        }
        svg += markup!("<path class=\"axis\" d=\"M{} {}V{}H{}\"/>", LEFT, TOP, BOTTOM, RIGHT);
        let (across, down) = ((LEFT + RIGHT) / 2.0, (TOP + BOTTOM) / 2.0);
        svg += markup!("<text class=\"mid ink\" x=\"{}\" y=\"{}\">{}</text>", across, HEIGHT - 8.0, self.x.label);
        svg +=
            markup!("<text class=\"mid ink\" transform=\"translate(13 {})rotate(-90)\">{}</text>", down, self.y.label);
        svg
    }

    /// `taken` has the places of the labels so far.
    fn marks(&self, frame: &Frame, series: &Series, hollow: bool, taken: &mut Vec<(f64, f64)>) -> Markup {
        let mut svg = Markup::default();
        let mut places = series.points.iter().map(|point| (frame.x(point.x), frame.y(point.y)));
        if let Some((x, y)) = places.next().filter(|_| series.steps) {
            let rest = places.map(|(x, y)| markup!("H{}V{}", x, y));
            svg += markup!("<path class=\"line\" d=\"M{} {}{}\"/>", x, y, rest.collect::<Markup>());
        }
        for point in &series.points {
            let class =
                format!("dot{}{}", if hollow { " hollow" } else { "" }, if point.marked { " marked" } else { "" });
            let tip = format!("{} {} ({}, {})", series.name, point.label, self.x.text(point.x), self.y.text(point.y));
            let (x, y, radius) = (frame.x(point.x), frame.y(point.y), if point.marked { 6.5 } else { 4.0 });
            let mut dot = markup!("<circle class=\"{}\" cx=\"{}\" cy=\"{}\" r=\"{}\">", class, x, y, radius);
            dot += markup!("<title>{}</title></circle>", tip.trim());
            svg += match &point.link {
                Some((words, id)) => {
                    // A label moves up until it is clear of those before it.
                    let mut top = y - 7.0;
                    while taken.iter().any(|&(left, other)| (left - x).abs() < LABEL.0 && (other - top).abs() < LABEL.1)
                    {
                        top -= LABEL.1;
                    }
                    taken.push((x, top));
                    let text = markup!("<text class=\"ink\" x=\"{}\" y=\"{}\">{}</text>", x + 5.0, top, words);
                    markup!("<a href=\"#{}\">{}{}</a>", id, dot, text)
                }
                None => dot,
            };
        }
        svg
    }
}

impl ToMarkup for Plot {
    fn to_markup(&self) -> Markup {
        let frame = self.frame();
        let (mut svg, mut legend, mut taken) = (self.axes(&frame), Markup::default(), Vec::new());
        for (at, series) in self.series.iter().enumerate() {
            // Once the colours run out, they come round again on hollow marks.
            let (colour, hollow) = (at % COLOURS, at / COLOURS % 2 == 1);
            svg += markup!("<g class=\"c{}\">{}</g>\n", colour, self.marks(&frame, series, hollow, &mut taken));
            if !series.name.is_empty() {
                let fill = if hollow { " hollow" } else { "" };
                legend += markup!("<span class=\"key c{}{}\">{}</span> ", colour, fill, series.name);
            }
        }
        let hidden = if self.hidden > 0 { format!(" ({} not shown)", self.hidden) } else { String::new() };
        markup!(
            "<figure class=\"plot\"><figcaption>{0}{1}</figcaption>\
             <svg viewBox=\"0 0 {2} {3}\" role=\"img\" aria-label=\"{0}\">{4}</svg><div>{5}</div></figure>\n",
            self.caption,
            hidden,
            WIDTH,
            HEIGHT,
            svg,
            legend
        )
    }
}

/// From values to pixels.
struct Frame {
    x: Scale,
    y: Scale,
}

impl Frame {
    fn x(&self, value: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * self.x.fraction(value)
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * self.y.fraction(value)
    }
}
