//! The NodeWright operator.

fn main() {}
