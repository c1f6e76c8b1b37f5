//! Text that is known to be safe HTML, and the only ways to make it.

use std::fmt;
use std::ops::AddAssign;

/// A piece of HTML or SVG in which all outside text has been escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Markup(String);

impl Markup {
    /// For [`markup!`] alone, which has escaped the arguments.
    pub(crate) fn from_template(filled: String) -> Self {
        Self(filled)
    }
}

/// Like `format!`, for a literal template of HTML with positional arguments, each escaped unless it is [`Markup`].
macro_rules! markup {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        // `concat!` turns off the capture of variables by name, which would go unescaped.
        $crate::report::html::Markup::from_template(format!(
            concat!($template) $(, $crate::report::html::ToMarkup::to_markup(&$argument))*
        ))
    };
}
pub(crate) use markup;

/// What can stand in a page, as content or inside a quoted attribute.
pub(crate) trait ToMarkup {
    fn to_markup(&self) -> Markup;
}

impl ToMarkup for Markup {
    fn to_markup(&self) -> Markup {
        self.clone()
    }
}

impl ToMarkup for str {
    fn to_markup(&self) -> Markup {
        Markup(html_escape::encode_quoted_attribute(&crate::report::text::printable(self)).into())
    }
}

impl ToMarkup for String {
    fn to_markup(&self) -> Markup {
        self.as_str().to_markup()
    }
}

impl ToMarkup for usize {
    fn to_markup(&self) -> Markup {
        Markup(self.to_string())
    }
}

/// A coordinate, to a tenth of a pixel.
impl ToMarkup for f64 {
    fn to_markup(&self) -> Markup {
        Markup(((self * 10.0).round() / 10.0).to_string())
    }
}

impl<T: ToMarkup + ?Sized> ToMarkup for &T {
    fn to_markup(&self) -> Markup {
        (**self).to_markup()
    }
}

impl<T: ToMarkup> AddAssign<T> for Markup {
    fn add_assign(&mut self, part: T) {
        self.0 += &part.to_markup().0;
    }
}

impl<T: ToMarkup> FromIterator<T> for Markup {
    fn from_iter<I: IntoIterator<Item = T>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.to_markup().0).collect())
    }
}

impl fmt::Display for Markup {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
