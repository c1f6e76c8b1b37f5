//! Random programs that give the planner every chance to share memory wrongly.

use fastrand::Rng;

use super::naive::checked;
use crate::ir::AliasForm;

/// Writes programs over `i32 [4 2]` values, so that any may take any other's memory and answers are exact.
struct Writer {
    rng: Rng,
    names: usize,
}

impl Writer {
    fn pick(&mut self, values: &[String]) -> String {
        let recent = values.len().saturating_sub(if self.rng.bool() { 3 } else { usize::MAX });
        values[self.rng.usize(recent..values.len())].clone()
    }

    fn fresh(&mut self, count: usize) -> Vec<String> {
        self.names += count;
        (self.names - count..self.names).map(|number| format!("v{number}")).collect()
    }

    fn lets(&mut self, values: &mut Vec<String>, depth: usize) -> String {
        let mut text = String::new();
        for _ in 0..self.rng.usize(0..6) {
            let (a, b, kind) = (self.pick(values), self.pick(values), self.rng.u8(0..if depth < 3 { 13 } else { 10 }));
            let count = if kind < 10 { 1 } else { self.rng.usize(1..4) };
            let value = match kind {
                0 | 1 => format!("(sub {a} {b})"),
                2 => format!("(not {a})"),
                3 => format!("(reshape [4 2] (neg (reshape [8] {a})))"),
                4 => format!("(reshape [4 2] (transpose [1 0] {a}))"),
                5 => format!("(concat 0 (neg (slice 0 1 3 {a})) (slice 0 0 1 {b}))"),
                6 => format!("(slice 0 {} 4 (concat 0 {a} {b}))", self.rng.u8(0..5)),
                7 => format!("(update 0 {a} i (slice 0 2 1 {b}))"),
                8 => format!("(add {a} (reduce sum [0] {b}))"),
                9 => format!("(scan sum 0 {a})"),
                10 => {
                    let [yes, no] = [0; 2].map(|_| self.body(values.clone(), count, depth));
                    format!("(if (eq (and (reduce sum [0 1] {a}) 1) 0) (do {yes}) (do {no}))")
                }
                _ => {
                    let carried = self.fresh(count);
                    let initial: String =
                        carried.iter().map(|name| format!("({name} {})", self.pick(values))).collect();
                    let body = self.body([&values[..], &carried].concat(), count, depth);
                    format!("(loop ({initial}) :count {} {body})", self.rng.u8(0..4))
                }
            };
            let names = self.fresh(count);
            text += &format!("(let ({}) {value})\n", names.join(" "));
            values.extend(names);
        }
        text
    }

    fn body(&mut self, mut values: Vec<String>, results: usize, depth: usize) -> String {
        let lets = self.lets(&mut values, depth + 1);
        lets + &Vec::from_iter((0..results).map(|_| self.pick(&values))).join(" ")
    }

    fn program(&mut self) -> String {
        let mut values = self.fresh(3);
        let inputs = values.iter().map(|name| format!("(input {name} i32 [4 2] :donate {})", self.rng.bool()));
        let text = inputs.collect::<String>() + "(input i i64 [1]) (weight w i32 [4 2] (uniform 1 -9 9))\n";
        values.insert(0, "w".into());
        let lets = self.lets(&mut values, 0) + &self.lets(&mut values, 0);
        let outputs = (0..self.rng.usize(1..4)).map(|number| format!("(output y{number} {})", self.pick(&values)));
        text + &lets + &outputs.collect::<String>()
    }
}

#[test]
fn random_programs_keep_their_answers() {
    let mut forms = Vec::new();
    for seed in 0..400 {
        let source = Writer { rng: Rng::with_seed(seed), names: 0 }.program();
        let [free, tight] = [None, Some(0)].map(|limit| checked(&source, seed, limit));
        assert!(tight.peak_bytes() <= free.peak_bytes() && free.peak_bytes() <= free.arena_bytes(), "{source}");
        forms.extend(free.placements.iter().filter_map(|placement| Some(placement.alias?.form)));
    }
    assert!(AliasForm::ALL.iter().all(|form| forms.contains(form)));
}
