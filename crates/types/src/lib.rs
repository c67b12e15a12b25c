//! The NodeWright API: resources, keys, node state and validation.
