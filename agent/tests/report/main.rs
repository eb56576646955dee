//! Runs `spe-agent report` on recordings whose contents were planted, and on real ones.

mod browser;
mod cachelines;
mod callers;
mod captures;
mod clocks;
mod containers;
mod cuts;
mod damage;
mod doubts;
mod drill;
mod files;
mod filters;
mod formats;
mod html;
mod interrupt;
mod keys;
mod levels;
mod mappings;
mod mutations;
mod program;
mod progress;
mod ranks;
mod run;
mod samples;
mod scene;
mod threads;
