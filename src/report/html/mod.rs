//! Self-contained HTML pages: inline CSS and SVG, no script and no network.
//!
//! A `&str` given to this module is text, and is escaped. Only a [`Markup`] goes into a page as it is, and one is
//! made only by [`markup!`], from a literal template whose arguments are escaped. A content security policy forbids
//! scripts and requests besides.

mod axis;
mod markup;
mod plot;
mod table;

pub(crate) use axis::Axis;
pub(crate) use markup::{Markup, ToMarkup, markup};
pub(crate) use plot::{Plot, Point, Series};
pub(crate) use table::{Column, Table};

const STYLE: &str = include_str!("page.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

/// The number of series colours in the style sheet, as classes `c0` and up.
pub(crate) const COLOURS: usize = 8;

/// A page under construction, written from top to bottom.
pub(crate) struct Page {
    title: String,
    sections: Vec<String>,
    body: Markup,
}

impl Page {
    pub(crate) fn new(title: &str) -> Self {
        Self { title: title.into(), sections: Vec::new(), body: Markup::default() }
    }

    /// Starts a section, which the page links to from its top.
    pub(crate) fn section(&mut self, heading: &str) -> &mut Self {
        self.body += markup!("<h2 id=\"s{}\">{}</h2>\n", self.sections.len(), heading);
        self.sections.push(heading.into());
        self
    }

    pub(crate) fn paragraph(&mut self, text: impl ToMarkup) -> &mut Self {
        self.push(markup!("<p>{}</p>\n", text))
    }

    /// A row of headline figures, as label and value.
    pub(crate) fn headlines(&mut self, figures: &[(&str, String)]) -> &mut Self {
        let tiles = figures.iter().map(|(label, value)| markup!("<div><dt>{}</dt><dd>{}</dd></div>", label, value));
        self.push(markup!("<dl class=\"headlines\">{}</dl>\n", tiles.collect::<Markup>()))
    }

    /// Adds a [`Table`], a [`Plot`] or other markup. Plots that follow one another stand side by side.
    pub(crate) fn push(&mut self, part: impl ToMarkup) -> &mut Self {
        self.body += part;
        self
    }

    /// Adds another whole `page` in a frame, under a heading with this `id`.
    pub(crate) fn embed(&mut self, id: &str, heading: &str, page: &str) -> &mut Self {
        // Without a base of its own, its links would lead into this page. Text shows a line break as `\n`.
        let page = page.replacen("<head>", "<head><base href=\"about:srcdoc\">", 1).replace('\n', " ");
        self.push(markup!(
            "<h2 id=\"{0}\">{1}</h2>\n<iframe title=\"{1}\" srcdoc=\"{2}\"></iframe>\n",
            id,
            heading,
            page
        ))
    }

    /// The text of the HTML file.
    pub(crate) fn finish(&self) -> String {
        let links =
            self.sections.iter().enumerate().map(|(at, heading)| markup!("<a href=\"#s{}\">{}</a>", at, heading));
        let links: Markup = if self.sections.len() > 1 { links.collect() } else { Markup::default() };
        let (title, body) = (markup!("{}", self.title), &self.body);
        // The empty icon keeps a browser from asking a server for one.
        format!(
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <link rel=\"icon\" href=\"data:,\">\n<title>{title}</title>\n<style>\n{STYLE}</style>\n</head>\n\
             <body>\n<header><h1>{title}</h1><nav>{links}</nav></header>\n{body}</body>\n</html>\n"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_every_part() {
        let hostile = "\"'><script>&";
        let mut table = Table::new([Column::text(hostile)]);
        table.row([hostile]);
        let mut plot = Plot::new(hostile, Axis::linear(hostile), Axis::log(hostile));
        plot.series(Series::scatter(hostile, [Point::new(1.0, 2.0, hostile)]));
        plot.series(Series::steps(hostile, [Point::new(2.0, 1.0, hostile).marked()]));
        let mut page = Page::new(hostile);
        page.section(hostile).section(hostile).paragraph(hostile).headlines(&[(hostile, hostile.into())]);
        let html = page.push(table).push(plot).finish();
        assert!(!html.contains("<script"));
        assert_eq!(html.matches("script&gt;").count(), html.matches("&quot;&#x27;&gt;&lt;script&gt;&amp;").count());
    }

    #[test]
    fn points_that_an_axis_cannot_show_are_counted() {
        let points = [(1.0, 1.0), (0.0, 1.0), (f64::NAN, 1.0), (2.0, f64::INFINITY)];
        let mut plot = Plot::new("", Axis::log("x"), Axis::linear("y"));
        plot.series(Series::steps("", points.map(|(x, y)| Point::new(x, y, ""))));
        let html = Page::new("").push(plot).finish();
        assert_eq!(html.matches("<circle").count(), 1);
        assert!(html.contains("3 not shown") && !html.contains("NaN"));
    }
}
