//! Runs a NodeWright package on its host.

fn main() {}
