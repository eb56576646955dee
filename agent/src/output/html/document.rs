//! Draws a page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{
    chart::{self, Scale},
    levels,
    page::{
        Bar, MemorySection, Page, PageHistogram, PageSection, PageSubject, RankingSection, Tile,
    },
    words::{self, plain},
};
use crate::output::{
    report::counted,
    table::{Cell, Column, Table},
};

/// Nothing may be fetched, and only sort.js may run. After a change to that, renew its hash:
/// `openssl dgst -sha256 -binary sort.js | base64`.
const POLICY: &str = "default-src 'none'; base-uri 'none'; form-action 'none'; \
    style-src 'unsafe-inline'; script-src 'sha256-DopoWfPNLJ2f83USvlaM3t10zpaHy7ChCiPpggLddnY='";
const MOST_REMARKS: usize = 30;
/// A longer headline is set in smaller type.
const LONGEST_FIGURE: usize = 13;

impl Page {
    pub fn draw(&self) -> String {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta http-equiv="Content-Security-Policy" content=(POLICY);
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (plain(&self.title)) " · spe-agent " (self.command) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    (self.header())
                    main {
                        @if let Some(targets) = &self.targets {
                            (card("Targets", "Events are for one call.", &html! { (targets) }))
                        }
                        @for (id, subject) in self.subjects.iter().enumerate() { (subject.draw(id)) }
                        (self.about())
                    }
                    footer { "Made by spe-agent " (env!("CARGO_PKG_VERSION")) }
                    script { (PreEscaped(include_str!("sort.js"))) }
                }
            }
        };
        document.into_string() + "\n"
    }

    fn header(&self) -> Markup {
        html! {
            header {
                p.command { "spe-agent " (self.command) }
                h1 { (plain(&self.title)) }
                p.summary { @for part in &self.summary { span { (plain(part)) } " " } }
                @if !self.losses.is_empty() {
                    p #losses .warning[self.has_losses] {
                        b { "Losses: " } (self.losses) "."
                        @if !self.notes.is_empty() {
                            " " a href="#about" { "See " (counted(self.notes.len() as u64, "note")) "." }
                        }
                    }
                }
                (remarks("warning", "Warning: ", &self.warnings))
            }
        }
    }

    fn about(&self) -> Markup {
        let content = html! {
            (remarks("note", "Note: ", &self.notes))
            dl.facts {
                @for (name, value) in &self.facts { dt { (name) } dd { (plain(value)) } }
            }
        };
        html! { #about { (card("About the data", "", &content)) } }
    }
}

impl PageSubject {
    fn draw(&self, id: usize) -> Markup {
        html! {
            article {
                @if let Some(name) = &self.name { h2.subject { (plain(name)) } }
                (remarks("warning", "Warning: ", &self.doubts))
                dl.tiles { @for it in &self.tiles { (tile(it)) } }
                @if let Some(counters) = &self.counters { (card("Counters", "", &html! { (counters) })) }
                @if let Some(calls) = &self.calls { (distribution(calls)) }
                @match &self.memory {
                    Some(Ok(memory)) => (where_and_when(memory, id)),
                    Some(Err(why)) => (card("Memory levels", "", &empty(why))),
                    None => {},
                }
                @if let Some(graph) = &self.flame_graph {
                    (card("Flame graph", "Each function lies above its caller, and is as wide as its share.", graph))
                }
                @for it in &self.rankings { (ranking(it)) }
                @for it in &self.listings {
                    (card(&plain(&it.label), &it.remark, &html! {
                        pre.scroll role="region" aria-label=(plain(&it.label)) tabindex="0" { (it.text("")) }
                    }))
                }
                @for (title, tables) in &self.tables {
                    (card(title, "", &or_why(tables, |all| html! { @for it in all { (it) } })))
                }
                @if let Some(Ok(memory)) = &self.memory {
                    (card(
                        "Latency by level",
                        "Each level is drawn to its own height.",
                        &levels::latencies(memory),
                    ))
                }
            }
        }
    }
}

fn card(title: &str, explanation: &str, content: &Markup) -> Markup {
    html! {
        section {
            .title { h2 { (plain(title)) } @if !explanation.is_empty() { p { (plain(explanation)) } } }
            (content)
        }
    }
}

fn empty(why: &str) -> Markup {
    html! { p.empty { (plain(why)) } }
}

fn or_why<T>(section: &PageSection<T>, draw: impl FnOnce(&T) -> Markup) -> Markup {
    section.as_ref().map_or_else(|why| empty(why), draw)
}

fn remarks(class: &str, kind: &str, remarks: &[String]) -> Markup {
    html! {
        @for remark in remarks.iter().take(MOST_REMARKS) {
            p class=(class) { b { (kind) } (plain(remark)) }
        }
        @if remarks.len() > MOST_REMARKS {
            p class=(class) { "And " (remarks.len() - MOST_REMARKS) " more." }
        }
    }
}

fn tile(Tile { label, value, remark }: &Tile) -> Markup {
    let text = value.as_deref().map_or_else(|| "unknown".to_owned(), plain);
    html! {
        div {
            dt { (label) }
            dd.figure.long[text.len() > LONGEST_FIGURE].faint[value.is_none()] { (text) }
            dd { (plain(remark)) }
        }
    }
}

fn where_and_when(memory: &MemorySection, id: usize) -> Markup {
    let timeline = or_why(&memory.timeline, |it| chart::timeline(memory, &it.slices(), id));
    html! {
        (card("Memory levels", "Where the loads came from.", &levels::overview(&memory.total)))
        (card("Timeline", &format!("In {} a second.", memory.unit), &timeline))
    }
}

fn ranking(ranking: &RankingSection) -> Markup {
    let explanation = if ranking.weight.is_none() && ranking.entries.is_ok() {
        "The stall is the time that loads took beyond a hit in L1, once they were issued."
    } else {
        ""
    };
    card(&ranking.title, explanation, &or_why(&ranking.entries, |it| html! { (ranking.table(it)) }))
}

fn distribution(PageHistogram { event, percentiles, bars }: &PageHistogram) -> Markup {
    let row = |Bar { values, count }: &Bar| {
        [values.start, values.end, *count].map(|it| Cell::of(Some(it), words::number)).into()
    };
    let chart = or_why(bars, |bars| {
        let table = Table {
            label: "Calls".to_owned(),
            columns: ["From", "To under", "Calls"].map(Column::number).into(),
            rows: bars.iter().map(row).collect(),
            ..Table::default()
        };
        html! {
            @if let Some(scale) = Scale::of(bars.iter()) {
                .calls { (scale.histogram(bars, "accent", event, "calls")) (scale.axis()) }
            }
            (chart::numbers(&table))
        }
    });
    card(&format!("{event} per call"), percentiles, &chart)
}
