/* Calls two built models from one program, rightly and wrongly, and prints what each call says. */

#include <stdio.h>

#include "pick.h"
#include "step.h"

static void say(const char *call, int failed, const char *(*error)(void)) {
    printf("%s: %s\n", call, failed ? error() : "ok");
}

int main(void) {
    const char *wrong_weights[] = {"step.weights", "short.weights", "pick.h", "none.weights"};
    for (int at = 0; at < 4; at++) say("open", pick_open(wrong_weights[at], 0) == NULL, pick_error);
    pick_session *pick = pick_open("pick.weights", 16);
    step_session *step = step_open("step.weights", 1);

    int64_t at = 2, outside = 3;
    float picked = 0, state[2] = {1, 2};
    eggja_tensor index[] = pick_INPUTS, result[] = pick_OUTPUTS;
    index[0].data = &at;
    result[0].data = &picked;
    eggja_tensor wrong[] = {{"at", "i64", 1, {1}, &outside}, {"at", "i32", 1, {1}, &at}, {"at", "i64", 2, {1, 1}, &at},
                            {"z", "i64", 1, {1}, &at},       {"at", "i64", 1, {1}, NULL}};
    for (int one = 0; one < 5; one++) say("run", pick_run(pick, &wrong[one], 1, result, 1), pick_error);
    say("run", pick_run(pick, NULL, 0, result, 1), pick_error);
    result[0].data = &at;
    say("run", pick_run(pick, index, 1, result, 1), pick_error);
    result[0].data = &picked;
    say("run", pick_run(pick, index, 1, result, 1), pick_error);

    /* The output is given the memory of the donated input, and the second input has a default. */
    eggja_tensor inputs[] = step_INPUTS, outputs[] = step_OUTPUTS;
    inputs[0].data = outputs[0].data = state;
    for (int turn = 0; turn < 2; turn++) say("step", step_run(step, inputs, 1, outputs, 1), step_error);
    printf("%g %g %g\n", picked, state[0], state[1]);
    pick_close(pick);
    step_close(step);
    return 0;
}
