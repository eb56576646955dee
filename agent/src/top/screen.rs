//! The model on the terminal, and the keys that change it.
//!
//! Drawing and reading each have a thread, so keys work while probes attach, and a terminal that
//! stalls does not keep the agent from holding its budget.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
};

use anyhow::{Context, Result};
use ratatui::crossterm::event::{self, Event};

use super::{
    request::{Requests, TerminalRequest, Whom},
    terminal,
};
use crate::output::top::{Action, Model};

/// The live screen. Dropping it restores the terminal.
pub struct Screen(SharedScreen);

#[derive(Clone)]
struct SharedScreen {
    model: Arc<Mutex<Model>>,
    /// Holds one request at most, so changes that outpace the terminal are drawn together.
    redraw: SyncSender<()>,
}

impl Screen {
    pub fn open(model: Model, requests: Requests) -> Result<Self> {
        let (redraw, request) = mpsc::sync_channel(1);
        let screen = Self(SharedScreen { model: Arc::new(Mutex::new(model)), redraw });
        terminal::restore_on_panic();
        terminal::enter()?;

        let (painter, failure) = (screen.0.clone(), requests.clone());
        thread::Builder::new().spawn(move || {
            painter.paint(&request).unwrap_or_else(|error| _ = failure.send(Err(error)));
        })?;
        let reader = screen.0.clone();
        thread::Builder::new().spawn(move || {
            reader.read_keys(&requests).unwrap_or_else(|error| _ = requests.send(Err(error)));
        })?;
        Ok(screen)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
        self.0.update(change)
    }

    pub fn redraw(&self) {
        self.update(|_| ());
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        terminal::leave();
    }
}

impl SharedScreen {
    fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().expect("a panic ends the process")
    }

    fn update<T>(&self, change: impl FnOnce(&mut Model) -> T) -> T {
        let result = change(&mut self.model());
        _ = self.redraw.try_send(());
        result
    }

    fn paint(&self, request: &Receiver<()>) -> Result<()> {
        request.iter().try_for_each(|()| {
            terminal::draw(|frame| {
                let mut model = self.model();
                model.size = frame.area().as_size();
                frame.render_widget(&*model, frame.area());
            })
        })
    }

    fn read_keys(&self, requests: &Requests) -> Result<()> {
        loop {
            let Event::Key(key) = event::read().context("cannot read the terminal")? else {
                continue;
            };
            match Action::of(key) {
                // What is typed next is for the shell.
                Some(Action::Quit) => {
                    crate::sys::interruption::interrupt();
                    _ = requests.send(Ok(TerminalRequest::Quit));
                    return Ok(());
                }
                Some(Action::Suspend) => _ = requests.send(Ok(TerminalRequest::Suspend(Whom::Job))),
                Some(Action::Change(change)) => self.update(|model| {
                    let opened = model.opened().len();
                    model.apply(change);
                    if model.opened().len() != opened {
                        _ = requests.send(Ok(TerminalRequest::OtherFunctions));
                    }
                }),
                None => {}
            }
        }
    }
}
