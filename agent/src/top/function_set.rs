//! The sampled functions of `top -p`, and which of them get probes.

use std::collections::HashMap;

use anyhow::Result;

use super::screen::Screen;
use crate::{
    session::{StackFunction, StackSurvey, SurveyPace},
    targets::{Targets, ThreadFilter},
};

pub struct FunctionSet {
    survey: StackSurvey,
    filter: ThreadFilter,
    may_use_spe: bool,
    has_started: bool,
    /// Every function that has been on the screen, by its name there.
    shown: HashMap<String, StackFunction>,
}

impl FunctionSet {
    pub fn new(filter: ThreadFilter, may_use_spe: bool) -> Self {
        let survey = StackSurvey::new(SurveyPace::LASTING);
        Self { survey, filter, may_use_spe, has_started: false, shown: HashMap::new() }
    }

    /// The targets for the functions that the user has opened. One that cannot be probed is left out.
    pub(super) fn choose(&mut self, screen: &Screen) -> Result<Targets> {
        if !std::mem::replace(&mut self.has_started, true) {
            self.survey.start(&self.filter, self.may_use_spe)?;
        }
        let opened = screen.update(|model| model.opened().to_vec());
        let (mut probed, mut innermost) = (Vec::new(), None);
        for &function in opened.iter().filter_map(|name| self.shown.get(name)) {
            let alone = self.survey.resolve(&[function], &self.filter);
            probed.extend(alone.is_ok().then_some(function));
            innermost = alone
                .map(|it| Some(it.list.first()?.label.clone()))
                .map_err(|error| format!("{error:#}"))
                .transpose();
        }
        screen.update(|model| model.set_innermost(innermost));
        if probed.is_empty() {
            return Ok(Targets { are_optional: true, ..Targets::default() });
        }
        // The targets' memory levels need it now.
        self.survey.free_spe();
        Ok(Targets { are_optional: true, ..self.survey.resolve(&probed, &self.filter)? })
    }

    /// Takes in samples until that fails. Cancel-safe.
    pub(super) async fn follow(&mut self) -> anyhow::Error {
        loop {
            if let Err(error) = self.survey.look(&self.filter).await {
                return error;
            }
            self.survey.forget_old();
        }
    }

    pub(super) fn show(&mut self, screen: &Screen) {
        let (shares, functions) = self.survey.shares();
        self.shown.extend(shares.functions.iter().map(|it| it.name.clone()).zip(functions));
        screen.update(|model| model.set_shares(shares));
    }
}
