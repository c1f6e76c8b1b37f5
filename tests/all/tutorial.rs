//! The tutorial in `rules/README.md`, run as it is written.

use std::process::Command;

use eggja::authoring::Why;

/// Whether `text` is `pattern`, in which `…` stands for anything.
fn fits(text: &str, pattern: &str) -> bool {
    match pattern.split_once('…') {
        None => text == pattern,
        Some((start, rest)) => text.strip_prefix(start).is_some_and(|text| {
            (0..=text.len()).filter(|&at| text.is_char_boundary(at)).any(|at| fits(&text[at..], rest))
        }),
    }
}

#[test]
fn the_tutorial_runs_as_written() {
    let folder = tempfile::tempdir().unwrap();
    let eggja = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_eggja"));
        command.args(words.split_whitespace()).current_dir(&folder).env("EGGJA_CACHE_DIR", folder.path().join("cache"));
        let output = command.output().unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code(), out, errors)
    };
    for block in include_str!("../../rules/README.md").split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("lisp", text) => std::fs::write(folder.path().join(&text.lines().next().unwrap()[2..]), text).unwrap(),
            (_, session) => {
                for (words, expected) in session.split("$ eggja ").skip(1).map(|turn| turn.split_once('\n').unwrap()) {
                    let (code, out, errors) = eggja(words);
                    assert!(fits(&out, expected) && !errors.contains("plan engine"), "eggja {words}\n{out}{errors}");
                    assert_eq!(code, Some(i32::from(expected.starts_with("FAILED"))), "eggja {words}");
                }
            }
        }
    }
    let found: Why = serde_json::from_str(
        &eggja("rules why sum-first totals.eggja --rules sums.rules --disable-rule sum-before-contraction --json").1,
    )
    .unwrap();
    assert!(found.cost_without.unwrap() > 3.0 * found.cost, "{found}");
    assert!(eggja("rules list --rules sums.rules").1.contains("Sum a matrix's rows"));

    std::fs::write(folder.path().join("wrong.rules"), "(rule hasty :exact \"\" (matmul ?a ?b) => (mul ?a ?b))")
        .unwrap();
    let (code, _, errors) = eggja("run totals.eggja --rules wrong.rules --verify --engine plan");
    assert!(code == Some(1) && errors.contains("the guilty rule is `hasty`"), "{errors}");
}
