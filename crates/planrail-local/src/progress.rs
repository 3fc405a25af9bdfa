//! Progress on stderr for the slow steps of a model's first use.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) const BYTES_TEMPLATE: &str = "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left";
pub(crate) const PERCENT_TEMPLATE: &str = "{msg} {wide_bar} {percent}%";

/// A bar that clears itself when dropped. Without a terminal, `message` is printed once instead.
pub(crate) fn create_bar(message: String, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        eprintln!("{message}");
    }
    bar.with_message(message)
}
