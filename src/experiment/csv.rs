//! The experiments' results as CSV, as RFC 4180 has it but for the line ends.

use csv::{QuoteStyle, WriterBuilder};

use super::{Candidates, Comparison, KernelTimes, Sweep};
use crate::cost::KernelFeatures;

/// A cell that stays text: on one line, and with an apostrophe before what a spreadsheet would run as a formula.
fn text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("{guard}{}", text.replace(char::is_control, " "))
}

/// The `rows` under a `header` of plain names. Every cell but a number is quoted.
fn table(header: &str, rows: Vec<Vec<String>>) -> String {
    let mut bytes = format!("{header}\n").into_bytes();
    let mut writer = WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).flexible(true).from_writer(&mut bytes);
    for row in rows {
        // Writing to memory cannot fail.
        let _ = writer.write_record(row);
    }
    drop(writer);
    String::from_utf8_lossy(&bytes).into()
}

fn features(features: &KernelFeatures) -> impl Iterator<Item = String> {
    features.values().into_iter().map(|value| format!("{value:?}"))
}

impl Candidates {
    /// One row for each candidate.
    pub fn to_csv(&self) -> String {
        let mut rows = Vec::new();
        for candidate in &self.all {
            let names = [&candidate.program, &candidate.result, &candidate.operations.join(" ")];
            let mut row = Vec::from(names.map(|name| text(name)));
            row.extend([format!("{:?}", candidate.tile), candidate.picked.to_string()]);
            row.extend(features(&candidate.features).chain([candidate.predicted.to_string()]));
            rows.push(row);
        }
        table(&format!("program,result,operations,tile,picked,{},predicted", KernelFeatures::NAMES.join(",")), rows)
    }
}

impl KernelTimes {
    /// One row for each kernel.
    pub fn to_csv(&self) -> String {
        let mut rows = Vec::new();
        for kernel in &self.kernels {
            let mut row = vec![text(&kernel.program), text(&kernel.sources)];
            row.extend(features(&kernel.features));
            row.extend([kernel.predicted.to_string(), kernel.measured_ns.to_string()]);
            rows.push(row);
        }
        table(&format!("program,sources,{},predicted,measured_ns", KernelFeatures::NAMES.join(",")), rows)
    }
}

impl Comparison {
    /// One row for each plan under each model.
    pub fn to_csv(&self) -> String {
        let mut rows = Vec::new();
        for program in &self.programs {
            for (number, plan) in program.plans.iter().enumerate() {
                for ((model, score), predicted) in self.models.iter().zip(&program.scores).zip(&plan.predicted) {
                    rows.push(vec![
                        text(&program.name),
                        number.to_string(),
                        text(&plan.origin),
                        plan.kernels.to_string(),
                        plan.peak_bytes.to_string(),
                        text(&model.name),
                        (score.pick == number).to_string(),
                        predicted.to_string(),
                        plan.measured_ns.to_string(),
                    ]);
                }
            }
        }
        table("program,plan,origin,kernels,peak_bytes,model,picked,predicted,measured_ns", rows)
    }
}

impl Sweep {
    /// One row for each point.
    pub fn to_csv(&self) -> String {
        let mut rows = Vec::new();
        for super::SweepPoint { from, to, kernels, items, cost, peak_bytes, pareto } in &self.points {
            let cells: [&dyn ToString; 8] =
                [&text(&self.parameter), from, to, kernels, items, cost, peak_bytes, pareto];
            rows.push(cells.map(ToString::to_string).into());
        }
        table("parameter,from,to,kernels,items,cost,peak_bytes,pareto", rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_cell_of_text() {
        let rows = vec![vec![text("a,\"b\"\nc"), text(" =SUM(A1)"), "-1.5".into()]];
        assert_eq!(table("x,y,z", rows), "x,y,z\n\"a,\"\"b\"\" c\",\"' =SUM(A1)\",-1.5\n");
    }
}
