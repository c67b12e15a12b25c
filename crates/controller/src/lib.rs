//! Watches the cluster and carries out the planner's decisions.
