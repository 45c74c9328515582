//! End-to-end tests of the binary. To add some, add a file here and put its programs in `tests/programs`.

mod hangs;
mod harmless;
mod harness;
mod host_pages;
mod idioms;

mod api;
mod attaching;
mod back_ends;
mod bad_input;
mod captures;
mod cases;
mod children;
mod command_line;
mod dap;
mod debugger;
mod explain;
mod files;
mod formats;
mod host_limits;
mod languages;
mod loading;
mod manual;
mod mappings;
mod mistakes;
mod occupancy;
mod odd_text;
mod other_tools;
mod page;
mod profile;
mod promises;
mod released;
mod results;
mod streams;
mod stress;
mod wording;
