//! Presents results in the terminal and as an HTML page.

mod chart;
mod figures;
mod html;
mod progress;
mod terminal;
pub mod units;

pub use html::html;
pub use progress::Progress;
pub use terminal::{comparison, summary};
