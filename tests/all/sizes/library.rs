//! A C library with ranged dimensions, under the address sanitizer.

use eggja::Options;
use eggja::session::write_c_library;

use super::parse;
use crate::native::library::{library_options, shell};

const CALLER: &str = r#"
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

static int call(model_session *session, int past, int added, int total) {
    eggja_tensor in[] = model_INPUTS, out[] = model_OUTPUTS;
    in[0].shape[1] = past, in[1].shape[1] = added, out[0].shape[1] = total, out[1].shape[0] = added;
    float *cache = in[0].data = malloc(8 * past), *more = in[1].data = malloc(8 * added);
    float *grown = out[0].data = malloc(8 * total), *sums = out[1].data = malloc(4 * added);
    for (int row = 0; row < 2; row++)
        for (int at = 0; at < past + added; at++)
            *(at < past ? &cache[row * past + at] : &more[row * added + at - past]) = 1000 * row + at;
    int failed = model_run(session, in, 2, out, 2);
    if (failed) puts(model_error());
    for (int at = 0; !failed && at < 2 * total; at++) assert(grown[at] == 1000 * (at / total) + at % total);
    for (int at = 0; !failed && at < added; at++) assert(sums[at] == 1000 + 2 * (past + at));
    free(cache), free(more), free(grown), free(sums);
    return failed;
}

int main(void) {
    model_session *session = model_open("model.weights", 0);
    for (int past = 20; past >= 0; past -= 5)
        for (int added = 1; added <= 300; added += added + 1) assert(!call(session, past, added, past + added));
    assert(call(session, 21, 1, 22) && call(session, 2, 1, 4));
    model_close(session);
}
"#;

#[test]
fn one_library_serves_every_size() {
    let program = parse(
        "(dim past 0..20) (dim new 1..300) (input cache f32 [2 past]) (input more f32 [2 new])
        (output grown (concat 1 cache more)) (output sums (reduce sum [0] more))",
    );
    let (folder, mut library) = (tempfile::tempdir().unwrap(), library_options());
    library.c_compiler = Some("clang -O1 -fsanitize=address".into());
    write_c_library(&program, &Options::default(), &library, &folder).unwrap();
    std::fs::write(folder.path().join("caller.c"), CALLER).unwrap();
    let said = shell(
        folder.path(),
        "clang -fsanitize=address caller.c -o caller -L. -lmodel -Wl,-rpath,'$ORIGIN'; setarch -R ./caller",
    );
    assert_eq!(
        Vec::from_iter(said.lines()),
        [
            "axis 1 of input `cache` has length 21, but `past` has the range 0..20",
            "axis 1 of output `grown` has length 4, but must be 3: it is `past + new`, with `past` in 0..20, with `new` in 1..300",
        ]
    );
    assert!(
        std::fs::read_to_string(folder.path().join("model.h"))
            .unwrap()
            .contains(r#"set its shape to "[2, past + new]""#)
    );
}
