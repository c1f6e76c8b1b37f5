//! The experiments' results as CSV, as RFC 4180 has it but for the line ends.

use super::{Comparison, KernelTimes, Sweep};
use crate::cost::{KernelFeatures, numbers};

/// A cell that stays text: quoted, and with an apostrophe before what a spreadsheet would run as a formula.
fn text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
    format!("\"{guard}{}\"", text.replace(char::is_control, " ").replace('"', "\"\""))
}

/// The features by name. They are found through serde, so a new one gets its column.
fn features(features: &KernelFeatures) -> Vec<(String, String)> {
    let mut fields = serde_json::to_value(features).unwrap_or_default();
    numbers(&mut fields).into_iter().map(|(name, value)| (name, value.to_string())).collect()
}

impl KernelTimes {
    /// One row for each kernel.
    pub fn to_csv(&self) -> String {
        let names: Vec<String> = features(&KernelFeatures::default()).into_iter().map(|(name, _)| name).collect();
        let mut csv = format!("program,sources,{},predicted,measured_ns\n", names.join(","));
        for kernel in &self.kernels {
            let values: Vec<String> = features(&kernel.features).into_iter().map(|(_, value)| value).collect();
            let (program, sources) = (text(&kernel.program), text(&kernel.sources));
            csv += &format!("{program},{sources},{},{},{}\n", values.join(","), kernel.predicted, kernel.measured_ns);
        }
        csv
    }
}

impl Comparison {
    /// One row for each plan under each model.
    pub fn to_csv(&self) -> String {
        let mut csv = String::from("program,plan,origin,kernels,peak_bytes,model,picked,predicted,measured_ns\n");
        for program in &self.programs {
            for (number, plan) in program.plans.iter().enumerate() {
                let own = format!(
                    "{},{number},{},{},{}",
                    text(&program.name),
                    text(&plan.origin),
                    plan.kernels,
                    plan.peak_bytes
                );
                for ((model, score), predicted) in self.models.iter().zip(&program.scores).zip(&plan.predicted) {
                    csv += &format!(
                        "{own},{},{},{predicted},{}\n",
                        text(&model.name),
                        score.pick == number,
                        plan.measured_ns
                    );
                }
            }
        }
        csv
    }
}

impl Sweep {
    /// One row for each point.
    pub fn to_csv(&self) -> String {
        let mut csv = String::from("parameter,from,to,kernels,items,cost,peak_bytes,pareto\n");
        for super::SweepPoint { from, to, kernels, items, cost, peak_bytes, pareto } in &self.points {
            csv += &format!("{},{from},{to},{kernels},{items},{cost},{peak_bytes},{pareto}\n", text(&self.parameter));
        }
        csv
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_cell_of_text() {
        assert_eq!(super::text("a,\"b\"\nc"), r#""a,""b"" c""#);
        assert_eq!(super::text(" =SUM(A1)"), "\"' =SUM(A1)\"");
    }
}
