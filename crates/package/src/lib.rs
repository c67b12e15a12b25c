//! The files of a package, and the rules that they must meet. The agent and `kubectl nodewright package lint` share it.

mod config;
mod mode;
mod paths;
mod script;
mod tree;

pub use config::{Package, STEPS_FOLDER, Step};
pub use mode::{Mode, Stage};
pub use paths::is_file_name;
pub use script::FirstLine;
pub use tree::{Entry, Tree};
