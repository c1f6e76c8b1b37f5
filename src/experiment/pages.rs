//! Comparisons and sweeps as self-contained HTML pages.

use std::fmt;

use super::{Comparison, Noise, PlanTime, ProgramTimes, Sweep, SweepPoint};
use crate::report::explain::Explanation;
use crate::report::html::{Axis, Column, Page, Plot, Point, Series, Table, markup};
use crate::report::text::{bytes, number, seconds};

fn nanoseconds(time: f64) -> String {
    seconds(time * 1e-9)
}

fn correlation(value: Option<f64>) -> String {
    value.map_or("none".into(), |value| format!("{value:.2}"))
}

fn percent(share: Option<f64>) -> String {
    share.map_or("none".into(), |share| format!("{:.1}%", 100.0 * share))
}

impl fmt::Display for Noise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (difference, spearman) = (percent(Some(self.difference)), correlation(self.spearman));
        write!(
            f,
            "Noise over the {} near plans: two timings differ by {difference}, with Spearman {spearman}.",
            self.plans
        )
    }
}

impl Comparison {
    /// A page with each model's scores, a scatter plot for each, and every plan's figures.
    pub fn to_html(&self) -> String {
        let mut page = Page::new("Cost models against measured times");
        let headings = ["Spearman", "regret", "near Spearman", "near regret"].map(Column::number);
        let mut scores = Table::new([Column::text("model")].into_iter().chain(headings));
        for model in &self.models {
            let (near_spearman, near_regret) = (correlation(model.near_spearman), percent(model.near_regret));
            scores.row([
                model.name.clone(),
                correlation(model.spearman),
                percent(model.regret),
                near_spearman,
                near_regret,
            ]);
        }
        page.section("Models").push(scores).paragraph(
            "Spearman is the mean rank correlation within a program. Regret is the mean slowdown of the \
             model's pick, which is ringed, against the fastest plan. The near scores are of the plans within \
             twice the best time alone.",
        );
        for (model, verdict) in self.models.iter().enumerate() {
            let mut plot =
                Plot::new(&verdict.name, Axis::log("predicted cost"), Axis::log("measured").with_format(nanoseconds));
            for program in &self.programs {
                let point = |(at, plan): (usize, &PlanTime)| {
                    let point = Point::new(
                        *plan.predicted.get(model)?,
                        plan.measured_ns,
                        &format!("plan {at}, {}", plan.origin),
                    );
                    Some(if program.scores.get(model)?.pick == at { point.marked() } else { point })
                };
                plot.series(Series::scatter(&program.name, program.plans.iter().enumerate().filter_map(point)));
            }
            page.push(plot);
        }
        self.programs.iter().for_each(|program| self.program_section(&mut page, program));
        page.finish()
    }

    fn program_section(&self, page: &mut Page, program: &ProgramTimes) {
        page.section(&program.name);
        for (model, score) in self.models.iter().zip(&program.scores) {
            let (spearman, regret) = (correlation(score.spearman), percent(Some(score.regret)));
            page.paragraph(format!("{} picks plan {}: Spearman {spearman}, regret {regret}.", model.name, score.pick));
        }
        if let Some(noise) = &program.noise {
            page.paragraph(noise.to_string());
        }
        let headings =
            ["kernels", "peak memory", "measured"].into_iter().chain(self.models.iter().map(|model| &model.name[..]));
        let mut table = Table::new(
            [Column::number("plan"), Column::text("origin")].into_iter().chain(headings.map(Column::number)),
        );
        for (at, plan) in program.plans.iter().enumerate() {
            let (peak, time) = (bytes(plan.peak_bytes as f64), nanoseconds(plan.measured_ns));
            let own = [at.to_string(), plan.origin.clone(), plan.kernels.to_string(), peak, time];
            table.row(own.into_iter().chain(plan.predicted.iter().copied().map(number)));
        }
        page.push(table);
    }
}

impl Sweep {
    /// A page with the Pareto curve of cost against memory, and the plans at which the choice changes.
    pub fn to_html(&self) -> String {
        self.to_html_explained(&[])
    }

    /// The same, where each point leads to its one of `explanations`, further down the page.
    pub fn to_html_explained(&self, explanations: &[Explanation]) -> String {
        let value = if self.parameter == Self::MEMORY_LIMIT { bytes } else { number };
        let mut page = Page::new(&format!("Sweep of {} under {}", self.parameter, self.model));
        let label = |point: &SweepPoint| format!("from {}, {} kernels", value(point.from), point.kernels);
        let id = |plan: usize| format!("plan{plan}");
        let numbered = |x: f64, plan: usize| {
            let point = &self.points[plan - 1];
            Point::new(x, point.cost, &label(point)).linked(&plan.to_string(), &id(plan))
        };
        let cost = || Axis::linear(&format!("cost under {}", self.model));
        let mut by_peak = Vec::from_iter(self.points.iter().zip(1..));
        by_peak.sort_by_key(|(point, _)| point.peak_bytes);
        let those = |pareto: bool| {
            let points = by_peak.iter().filter(move |(point, _)| point.pareto == pareto);
            points.map(|&(point, plan)| numbered(point.peak_bytes as f64, plan))
        };
        let mut front = Plot::new("Cost against memory", Axis::linear("peak memory").with_format(bytes), cost());
        front.series(Series::steps("Pareto front", those(true)));
        if those(false).next().is_some() {
            front.series(Series::scatter("dominated", those(false)));
        }
        let across = if self.points.iter().all(|point| point.from > 0.0) { Axis::log } else { Axis::linear };
        let mut choice = Plot::new("Cost of the chosen plan", across(&self.parameter).with_format(value), cost());
        let ends = |(point, plan): (&SweepPoint, usize)| {
            [numbered(point.from, plan)].into_iter().chain((point.to > point.from).then(|| numbered(point.to, plan)))
        };
        choice.series(Series::steps("", self.points.iter().zip(1..).flat_map(ends)));
        let headings = ["plan", "from", "to", "kernels", "work items", "peak memory", "cost", "Pareto"];
        let mut table = Table::new(headings.map(Column::number));
        for (point, plan) in self.points.iter().zip(1..) {
            let name = match plan <= explanations.len() {
                true => markup!("<a href=\"#{}\">{}</a>", id(plan), plan),
                false => markup!("<span id=\"{}\">{}</span>", id(plan), plan),
            };
            let figures = [
                value(point.from),
                value(point.to),
                point.kernels.to_string(),
                point.items.to_string(),
                bytes(point.peak_bytes as f64),
                number(point.cost),
                if point.pareto { "yes" } else { "no" }.into(),
            ];
            table.row([name].into_iter().chain(figures.map(|figure| markup!("{}", figure))));
        }
        page.push(front).push(choice).push(table);
        if let Some(infeasible) = self.infeasible {
            page.paragraph(format!("No plan fits in memory at {}.", value(infeasible)));
        }
        for ((point, explanation), plan) in self.points.iter().zip(explanations).zip(1..) {
            let heading = format!("Plan {plan}: {}", label(point));
            page.embed(&id(plan), &heading, &explanation.to_html(&format!("Plan {plan}")));
        }
        page.finish()
    }
}
