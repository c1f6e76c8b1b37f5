//! Tables of text and figures.

use super::{Markup, ToMarkup, markup};

/// A column's heading and alignment.
pub(crate) struct Column {
    heading: String,
    class: &'static str,
}

impl Column {
    pub(crate) fn text(heading: &str) -> Self {
        Self { heading: heading.into(), class: "" }
    }

    /// A column that is aligned to the right and never wraps.
    pub(crate) fn number(heading: &str) -> Self {
        Self { heading: heading.into(), class: " class=n" }
    }
}

/// A table, filled row by row.
pub(crate) struct Table {
    columns: Vec<Column>,
    rows: Markup,
}

impl Table {
    pub(crate) fn new(columns: impl IntoIterator<Item = Column>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Markup::default() }
    }

    /// Adds a row with one cell for each column.
    pub(crate) fn row<T: ToMarkup>(&mut self, cells: impl IntoIterator<Item = T>) {
        let cells = self.columns.iter().zip(cells).map(|(column, cell)| markup!("<td{}>{}</td>", column.class, cell));
        self.rows += markup!("<tr>{}</tr>\n", cells.collect::<Markup>());
    }
}

impl ToMarkup for Table {
    fn to_markup(&self) -> Markup {
        let headings = self.columns.iter().map(|column| markup!("<th{}>{}</th>", column.class, column.heading));
        markup!(
            "<div class=\"scroll\"><table><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table></div>\n",
            headings.collect::<Markup>(),
            self.rows
        )
    }
}
