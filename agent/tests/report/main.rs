//! Runs `spe-agent report` on recordings whose contents were planted, and on real ones.

mod captures;
mod clocks;
mod containers;
mod cuts;
mod damage;
mod doubts;
mod filters;
mod formats;
mod interrupt;
mod keys;
mod levels;
mod mappings;
mod mutations;
mod progress;
mod run;
mod samples;
mod scene;
mod threads;
