//! The kubectl plugin for NodeWright.

fn main() {}
