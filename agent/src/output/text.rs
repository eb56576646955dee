//! The format for people.

use std::fmt::{self, Write};

use thousands::Separable;

use super::{
    OutputOptions, Period, drill, metrics, printable, slow_calls, text_memory, text_ranked,
    text_style::{INDENT, number, percent, small_number},
};
use crate::model::{
    Bias, Report, SampleSource, Sampling, Scope, Status, TargetCpu, TargetStats,
    rows::{self, HistogramView, PartsView, Row, SlowCallsView, TimeView},
    share,
};

/// Beyond this many, idle targets would hide the few that are called.
const MOST_IDLE: usize = 8;
const SLOW_CALLS_SHOWN: usize = 20;

pub fn render(
    layout: &OutputOptions,
    report: &Report,
    period: Period,
) -> Result<String, fmt::Error> {
    let mut out = String::new();
    let time =
        period.seconds().map_or_else(|| "total".to_owned(), |seconds| format!("{seconds:.3}"));
    let is_idle = |block: &TargetStats| block.is_idle() && block.in_flight.unwrap_or(0) == 0;
    let idle = report.blocks.values().filter(|block| is_idle(block)).count();
    let hides_idle = idle > MOST_IDLE;
    let shown = report.blocks.iter().filter(|(_, block)| !hides_idle || !is_idle(block));
    let shown = shown.map(|(&place, block)| (place, block));
    if layout.is_ranked {
        let table = text_ranked::table(layout, shown.clone()).text(INDENT);
        write!(out, "{time:>9}  {}", &table[INDENT.len()..])?;
    }
    for (place, block) in shown.filter(|_| !layout.is_ranked) {
        writeln!(out, "{time:>9}  {}", heading(layout, place, block))?;
        target(&mut out, layout, report, block)?;
    }
    if hides_idle {
        writeln!(out, "{time:>9}  {} more had no calls", idle.separate_with_commas())?;
    }
    if let Some(sampling) = &report.sampling {
        let (records, error) = (sampling.records.separate_with_commas(), sampling.clock_error);
        match sampling.source {
            SampleSource::Spe => writeln!(
                out,
                "{INDENT}SPE wrote {records} records; its clock and the probes' agree to {error:.0} ns"
            ),
            source => writeln!(out, "{INDENT}{source} gave {records} samples"),
        }?;
        if let Some(line) = sampling_trouble(sampling) {
            writeln!(out, "{INDENT}{line}")?;
        }
    }
    writeln!(out, "{INDENT}{}", overhead(report))?;
    if period.seconds().is_none() {
        writeln!(out, "{INDENT}{:.3} seconds elapsed", report.duration.as_secs_f64())?;
        out.extend(
            metrics::bottleneck(layout, report)
                .map(|sentence| format!("\n{}\n", super::inert::line(&sentence))),
        );
    }
    Ok(printable(&out) + "\n")
}

fn target(
    out: &mut String,
    layout: &OutputOptions,
    report: &Report,
    block: &TargetStats,
) -> fmt::Result {
    let name_width =
        layout.selection.events.iter().map(|event| event.label.len()).fold(14, usize::max);
    if let Some(blind_spot) = block.blind_spot {
        let extent =
            if block.is_unseen() { "cannot see this program" } else { "see only some calls" };
        writeln!(out, "{INDENT}probes {extent}: {blind_spot}")?;
    }
    if !block.is_unseen() && !layout.is_metric_only {
        let own = rows::events(&layout.selection, block, Scope::Own);
        let mut own = own.into_iter().map(|row| Row { event: "  self".to_owned(), ..row });
        let totals = rows::events(&layout.selection, block, Scope::Total).into_iter();
        for (total, interrupts) in totals.zip(rows::interrupts(&layout.selection, block)) {
            let interrupts = interrupts.filter(|row| row.at_least() > Some(0.0));
            let interrupts =
                interrupts.map(|row| Row { event: "  + interrupts".to_owned(), ..row });
            for row in [total].into_iter().chain(own.next()).chain(interrupts) {
                let line = format!("{:<name_width$} {}", row.event, figures(&row, block));
                writeln!(out, "{INDENT}{}", line.trim_end())?;
            }
        }
    }
    out.extend(
        slow_calls::wall_time(&layout.selection, block).map(|line| format!("{INDENT}{line}\n")),
    );
    out.extend(metrics::table(&layout.selection, block).map(|table| table.text(INDENT)));
    let slow =
        SlowCallsView::of(&layout.selection, block).and_then(|it| it.tables(SLOW_CALLS_SHOWN));
    if let Some([costs, facts]) = slow {
        let [figures, facts] = [&costs, &facts].map(|it| {
            if it.rows.is_empty() { String::new() } else { it.text(&format!("{INDENT}  ")) }
        });
        write!(out, "{INDENT}{}; {}\n{figures}{facts}", costs.label, costs.remark)?;
    }
    out.extend(PartsView::of(&layout.selection, block).table().map(|table| table.text(INDENT)));
    if let Some(histogram) = HistogramView::of(&layout.selection, block) {
        histogram.render(out, block.status())?;
    }
    if let Some(memory) = &block.memory {
        text_memory::render(out, block, memory)?;
        drill::render(out, report, block, memory)?;
    }
    out.extend(TimeView::of(block).filter(|_| !block.is_idle()).map(|view| view.text()));
    Ok(())
}

fn heading(layout: &OutputOptions, (slot, cpu): TargetCpu, block: &TargetStats) -> String {
    let target = &layout.targets[slot.index()];
    let cpu = layout.on(cpu);
    if block.is_unseen() {
        let why = block.gaps() - block.blind_spot.into();
        let why = if why.is_empty() { String::new() } else { format!("    ({why})") };
        return format!("{target}{cpu}    calls unknown{why}");
    }
    let [calls, lost] = [block.calls, block.lost].map(|count| number(block.per_run(count as f64)));
    let at_least = if block.gaps().is_empty() { "" } else { "at least " };
    let calls = match block.calls_margin {
        0 => calls,
        margin => format!("{calls} +-{}", margin.separate_with_commas()),
    };
    let mut parts =
        vec![format!("{target}{cpu}"), format!("{at_least}{calls} calls"), format!("{lost} lost")];
    parts.extend((block.runs > 0).then(|| format!("the mean of {} runs", block.runs)));
    parts.extend(block.measured().map(|share| format!("{} measured", percent(share))));
    let coverage = block.coverage.filter(|_| block.was_detached());
    parts.extend(
        coverage.map(|coverage| format!("attached for {} of the time", percent(coverage.share()))),
    );
    let in_flight = block.in_flight.filter(|&calls| calls > 0);
    parts.extend(in_flight.map(|calls| format!("{} in flight", calls.separate_with_commas())));
    parts.extend((!block.caveats.is_empty()).then(|| format!("({})", block.caveats)));
    parts.join("    ")
}

fn figures(row: &Row, block: &TargetStats) -> String {
    let mut parts = vec![match row.at_least() {
        Some(count) => {
            let decimals = if count.fract() == 0.0 { 0 } else { 2 };
            let digits = format!("{count:.decimals$}").separate_with_commas();
            let digits = if row.count.is_some() { digits } else { format!(">= {digits}") };
            format!("{digits:>15} {:<2}", row.unit.name())
        }
        None if row.bound.is_some() => format!("{:>15}   ", "<not counted>"),
        None if row.status.contains(Status::NOT_SUPPORTED) => return "<not supported>".to_owned(),
        None if row.status.contains(Status::IN_FLIGHT) => return format!("{:>15}", "<in flight>"),
        None => return format!("{:>15}", "<not counted>"),
    }];
    let margin = row.margin.zip(row.count).and_then(|(margin, count)| share(margin, count));
    parts.extend(margin.map(|margin| format!("+-{}", percent(margin))));
    let at_most = row.per_call_at_most().map(|per_call| format!("<= {}", small_number(per_call)));
    parts.extend(row.per_call.map(small_number).or(at_most).map(|it| format!("{it:>9} /call")));
    let spread =
        row.spread.zip(row.per_call).and_then(|(spread, per_call)| share(spread, per_call));
    parts.extend(spread.map(|spread| format!("+-{}", percent(spread))));
    parts.extend(row.removed.filter(|removed| removed.per_call > 0.0).map(
        |Bias { per_call, noise }| {
            format!("[probes {}, noise {}]", small_number(per_call), small_number(noise))
        },
    ));
    parts.extend(row.ratio.as_ref().map(|ratio| {
        format!(" {:.2}{} {}", ratio.value, if ratio.is_percentage { "%" } else { "" }, ratio.name)
    }));
    parts.extend(
        row.running
            .filter(|&share| share < 1.0)
            .map(|share| format!(" (running {})", percent(share))),
    );
    let doubts = row.status - block.status();
    parts.extend((!doubts.is_empty()).then(|| format!(" ({doubts})")));
    parts.join("  ")
}

pub fn overhead(report: &Report) -> String {
    let cpus = report.probe_time.len();
    let line = format!(
        "probes took {}{} of {cpus} CPU{}",
        if report.lacks_probe_time { "an unknown share, at least " } else { "" },
        percent(report.overhead()),
        if cpus == 1 { "" } else { "s" }
    );
    // An average over many CPUs can hide the one that does all the work.
    match report
        .worst_overhead()
        .filter(|&(_, share)| share > 0.01 && share > 1.5 * report.overhead())
    {
        Some((cpu, share)) => format!("{line} ({} of CPU {cpu})", percent(share)),
        None => line,
    }
}

pub fn sampling_trouble(sampling: &Sampling) -> Option<String> {
    if sampling.source != SampleSource::Spe {
        let text = format!(
            "{} dropped samples, or shared its counter, so only its shares are known",
            sampling.source
        );
        return (sampling.truncations > 0).then_some(text);
    }
    let kinds = [
        (sampling.truncations, "truncations (raise --spe-buffer or --spe-period)"),
        (sampling.collisions, "buffers with collisions (raise --spe-period)"),
        (sampling.damaged_records, "damaged records"),
    ];
    let found =
        kinds.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    let found = found.collect::<Vec<_>>().join(", ");
    (!found.is_empty()).then(|| {
        format!("SPE dropped samples, so only its shares and latencies are known: {found}")
    })
}
