//! Random programs over the dimensions `a` and `b`, as text. Read with values for those, one is a plain static program.

use std::fmt::Write;

/// The factors of each axis, as text.
type Shape = Vec<Vec<String>>;

struct Writer {
    rng: fastrand::Rng,
    text: String,
    prefix: String,
    values: Vec<(String, Shape)>,
}

fn size(factors: &[String]) -> String {
    factors.iter().cloned().reduce(|a, b| format!("(mul {a} {b})")).unwrap_or("1".into())
}

fn list(shape: &[Vec<String>]) -> String {
    format!("[{}]", Vec::from_iter(shape.iter().map(|axis| size(axis))).join(" "))
}

/// Whether an axis has an element at every size. `a` is at least 1, and `b` may be 0.
fn is_filled(axis: &[String]) -> bool {
    axis.iter().all(|factor| !factor.contains('b') && !factor.contains("floor"))
}

/// A program whose names all start with `p` and its `seed`, so that several can be joined.
pub fn program(seed: u64) -> String {
    let mut writer = Writer {
        rng: fastrand::Rng::with_seed(seed),
        text: String::new(),
        prefix: format!("p{seed}_"),
        values: Vec::new(),
    };
    let axis = |rng: &mut fastrand::Rng| vec![rng.choice(["a", "a", "b", "b", "3", "16"]).unwrap().to_string()];
    let first = Vec::from_iter((0..writer.rng.usize(2..4)).map(|_| axis(&mut writer.rng)));
    writer.input(first);
    for _ in 0..writer.rng.usize(3..9) {
        while writer.step().is_none() {}
    }
    let (last, other) = (writer.values.len() - 1, writer.rng.usize(..writer.values.len()));
    for (number, value) in [last, other].into_iter().enumerate() {
        let _ = writeln!(writer.text, "(output {}out{number} {})", writer.prefix, writer.values[value].0);
    }
    writer.text
}

impl Writer {
    fn input(&mut self, shape: Shape) -> String {
        let name = format!("{}{}", self.prefix, self.values.len());
        let _ = writeln!(self.text, "(input {name} f32 {})", list(&shape));
        self.values.push((name.clone(), shape));
        name
    }

    fn step(&mut self) -> Option<()> {
        let (x, mut shape) =
            self.values[self.values.len() - 1 - self.rng.usize(..self.values.len()).min(self.rng.usize(..2))].clone();
        let rank = shape.len();
        let axis = self.rng.choice(0..rank)?;
        let (length, is_small) = (size(&shape[axis]), shape.concat().len() < 4 && list(&shape).len() < 40);
        // Broadcasts a line along the axis.
        let along = |line: String| format!("(reshape [{length} {}] {line})", "1 ".repeat(rank - axis - 1));
        let expression = match self.rng.u8(..21) {
            0 => format!("(tanh (add {x} {}))", self.input(shape[axis..].to_vec())),
            1 => format!("(softmax {x} :axis {axis})"),
            2 if is_filled(&shape[axis]) => format!(
                "(layer-norm (add {x} {}) :axes [{axis}] :epsilon 1)",
                along(format!("(cast f32 (iota {length}))"))
            ),
            3 if rank > 1 => {
                shape.remove(axis);
                format!("(tanh (reduce {} [{axis}] {x}))", self.rng.choice(["sum", "max", "min", "prod"])?)
            }
            4 if is_small => {
                let columns = vec![self.rng.choice(["a", "b", "24"])?.to_string()];
                let other = self.input(vec![shape[rank - 1].clone(), columns.clone()]);
                shape[rank - 1] = columns;
                format!("(tanh (matmul {x} {other}))")
            }
            5 if rank > 1 => {
                let mut order = Vec::from_iter(0..rank);
                self.rng.shuffle(&mut order);
                shape = order.iter().map(|&axis| shape[axis].clone()).collect();
                format!("(transpose {} {x})", format!("{order:?}").replace(',', ""))
            }
            6 | 7 => {
                let mut factors = shape.concat();
                if self.rng.u8(..3) == 0 {
                    self.rng.shuffle(&mut factors);
                }
                shape = factors.chunk_by(|_, _| self.rng.bool()).map(<[String]>::to_vec).collect();
                format!("(reshape {} {x})", list(&shape))
            }
            8 if shape[axis].len() == 1 => {
                let (mut other, added) = (shape.clone(), self.rng.choice(["a", "b", "2"])?);
                other[axis] = vec![added.into()];
                shape[axis] = vec![format!("(add {length} {added})")];
                let mut parts = [x, self.input(other)];
                self.rng.shuffle(&mut parts);
                format!("(concat {axis} {})", parts.join(" "))
            }
            9 if shape[axis].len() == 1 => {
                let edges = Vec::from_iter((0..rank).map(|other| if other == axis { "[1 2]" } else { "[0 0]" }));
                shape[axis] = vec![format!("(add {length} 3)")];
                format!("(pad [{}] {x} :fill 0.5)", edges.join(" "))
            }
            10 if shape[axis].len() == 1 && is_filled(&shape[axis]) => match self.rng.u8(..3) {
                0 => format!("(slice {axis} (sub {length} 1) {length} {x} :step -1)"),
                1 => {
                    shape[axis] = vec!["1".into()];
                    format!("(slice {axis} (sub {length} 1) 1 {x})")
                }
                _ => {
                    shape[axis] = vec![format!("(floor (div {length} 2))")];
                    format!("(slice {axis} (floor (div {length} 2)) {} {x})", shape[axis][0])
                }
            },
            11 => format!("(tanh (scan {} {axis} {x}))", self.rng.choice(["sum", "max"])?),
            12 if is_filled(&shape[axis]) && rank > 1 => {
                shape.remove(axis);
                // All elements tie with what masks the padding.
                format!("(cast f32 (argreduce min {axis} (select (lt {x} 99) inf 0.5) :last {}))", self.rng.bool())
            }
            13 if is_filled(&shape[axis]) => {
                let count = self.rng.choice(["a", "b", "2"])?;
                shape[axis] = vec![count.into()];
                format!(
                    "(gather {axis} {x} (sub (rem (mul (iota {count}) 5) (cast i64 {length})) (cast i64 {length})))"
                )
            }
            14 if is_filled(&shape[axis]) => {
                let (mut other, count) = (shape.clone(), self.rng.choice(["a", "b"])?);
                other[axis] = vec![count.into()];
                let (values, combine) = (self.input(other), self.rng.choice(["", ":combine sum"])?);
                format!("(update {axis} {x} (rem (mul (iota {count}) 3) (cast i64 {length})) {values} {combine})")
            }
            15 if rank > 1 && axis + 1 < rank => {
                let (rows, columns) = (along(format!("(iota {length})")), format!("(iota {})", size(&shape[rank - 1])));
                let band =
                    format!("(and (le {columns} {rows}) (le {rows} (add {columns} {})))", self.rng.choice([2, 1000])?);
                format!("(softmax (select {band} {x} -inf))")
            }
            16 if rank > 1 && is_filled(&shape[axis]) => {
                shape.remove(axis);
                format!("(mean [{axis}] {x})")
            }
            17 if rank == 3 && shape[2].len() == 1 => {
                let (pool, stride) = (self.rng.choice(["max-pool", "avg-pool"])?, self.rng.usize(1..3));
                is_filled(&shape[2]).then_some(())?;
                shape[2] = vec![format!("(add 1 (floor (div (sub {} 1) {stride})))", shape[2][0])];
                format!("({pool} [3] {x} :strides [{stride}] :pads [[1 1]])")
            }
            18 => format!("(loop ((y {x})) :count 2 (softmax (add y {x}) :axis {axis}))"),
            19 => format!("(if (lt a 4) (neg {x}) (div {x} a))"),
            20 if is_small => {
                shape.insert(axis, vec![self.rng.choice(["a", "b"])?.into()]);
                let mut thin = shape.clone();
                thin[axis].clear();
                format!("(broadcast {} (reshape {} {x}))", list(&shape), list(&thin))
            }
            _ => return None,
        };
        let name = format!("{}{}", self.prefix, self.values.len());
        let _ = writeln!(self.text, "(let {name} {expression})");
        self.values.push((name, shape));
        Some(())
    }
}
