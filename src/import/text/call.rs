//! Matching a form against its usage, such as `update AXIS base indices values :combine FOLD`.
//!
//! In a usage, words in capitals are attributes and words in lower case are operands. A last word
//! that ends in `…` stands for one or more. Keywords are optional, and may come anywhere.

use super::Parsed;
use crate::import::sexp::Form;

/// The parts of a form that fits its usage.
pub(super) struct Call<'a> {
    pub attributes: Vec<&'a Form>,
    pub operands: Vec<&'a Form>,
    keywords: Vec<(&'a str, &'a Form)>,
}

impl<'a> Call<'a> {
    /// Splits `form`, a list that starts with the name in `usage`.
    pub fn new(form: &'a Form, usage: &str) -> Parsed<Self> {
        let (name, rest) = form.call().unwrap_or_default();
        let words = || usage.split(' ').skip(1);
        let wanted = || words().take_while(|word| !word.starts_with(':'));
        let misuse = |at: &Form, message: String| at.error(message).help(format!("write `({usage})`"));
        let mut call = Self { attributes: Vec::new(), operands: Vec::new(), keywords: Vec::new() };
        let mut items = rest.iter();
        while let Some(item) = items.next() {
            let Some(keyword) = item.atom().filter(|word| word.starts_with(':')) else {
                call.operands.push(item);
                continue;
            };
            if !words().any(|word| word == keyword) {
                return Err(misuse(item, format!("`{name}` has no `{keyword}`")).into());
            } else if call.keyword(keyword).is_some() {
                return Err(item.error(format!("`{keyword}` is given twice")).into());
            }
            call.keywords
                .push((keyword, items.next().ok_or_else(|| misuse(item, format!("`{keyword}` needs a value")))?));
        }
        let (least, open, given) = (wanted().count(), wanted().any(|word| word.ends_with('…')), call.operands.len());
        if given < least || (given > least && !open) {
            let (bound, plural) = (if open { "at least " } else { "" }, if least == 1 { "" } else { "s" });
            return Err(misuse(form, format!("`{name}` takes {bound}{least} argument{plural}, not {given}")).into());
        }
        let attributes = wanted().take_while(|word| word.starts_with(char::is_uppercase)).count();
        call.attributes = call.operands.drain(..attributes).collect();
        Ok(call)
    }

    pub fn keyword(&self, keyword: &str) -> Option<&'a Form> {
        self.keywords.iter().find(|(given, _)| *given == keyword).map(|&(_, value)| value)
    }

    /// The keyword's value as `read` reads it, or `default`.
    pub fn or<T>(&self, keyword: &str, default: T, read: impl FnOnce(&'a Form) -> Parsed<T>) -> Parsed<T> {
        self.keyword(keyword).map_or(Ok(default), read)
    }
}
