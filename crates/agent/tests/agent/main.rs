//! The agent's real binary, run against a host made in a temporary folder.
//!
//! That host holds a shell and stand-ins for `reboot` and `systemctl`, and nothing else. Entering it takes root or a
//! user namespace.

#![cfg(test)]

mod command_line;
mod copies;
mod flags;
mod host;
mod inspect;
mod interrupts;
mod package;
mod root_dir;
mod stages;
mod steps;
