//! Results as people read them: in the terminal, and as a page.

mod chart;
mod figures;
mod html;
mod progress;
mod terminal;
pub mod units;

pub use html::html;
pub use progress::Progress;
pub use terminal::{comparison, summary};
