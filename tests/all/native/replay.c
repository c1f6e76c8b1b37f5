/* Runs the library called `model` on the files 0.in, 1.in and so on, and writes 0.out, 1.out and so on.
   Every other run, from threads at once and in a forked child, must give the same bytes. */

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

enum { THREADS = 2, RUNS = 3 };

static model_session *session;
static eggja_tensor stored[] = model_INPUTS, first[] = model_OUTPUTS;

static size_t bytes(const eggja_tensor *tensor) {
    const char *bits = strpbrk(tensor->dtype, "123456789");
    size_t count = bits ? (size_t)atoi(bits) / 8 : 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
    return count;
}

static FILE *numbered(int number, const char *kind, const char *mode) {
    char name[32];
    snprintf(name, sizeof name, "%d.%s", number, kind);
    return fopen(name, mode);
}

/* Each tensor has a block of just its size, so that the address sanitizer sees any step outside it. */
static void run(eggja_tensor *outputs) {
    eggja_tensor inputs[] = model_INPUTS;
    for (int at = 0; at < model_INPUT_COUNT; at++)
        inputs[at].data = memcpy(malloc(bytes(&inputs[at])), stored[at].data, bytes(&inputs[at]));
    for (int at = 0; at < model_OUTPUT_COUNT; at++) outputs[at].data = malloc(bytes(&outputs[at]));
    if (model_run(session, inputs, model_INPUT_COUNT, outputs, model_OUTPUT_COUNT)) {
        fprintf(stderr, "%s\n", model_error());
        abort();
    }
    for (int at = 0; at < model_INPUT_COUNT; at++) free(inputs[at].data);
}

static void *run_again(void *unused) {
    for (int turn = 0; turn < RUNS; turn++) {
        eggja_tensor outputs[] = model_OUTPUTS;
        run(outputs);
        for (int at = 0; at < model_OUTPUT_COUNT; at++) {
            assert(memcmp(outputs[at].data, first[at].data, bytes(&first[at])) == 0);
            free(outputs[at].data);
        }
    }
    return unused;
}

int main(int count, char **arguments) {
    session = model_open("model.weights", 0);
    assert(session != NULL);
    for (int at = 0; at < model_INPUT_COUNT; at++) {
        FILE *file = numbered(at, "in", "rb");
        stored[at].data = malloc(bytes(&stored[at]));
        assert(fread(stored[at].data, 1, bytes(&stored[at]), file) == bytes(&stored[at]));
        fclose(file);
    }
    run(first);
    for (int at = 0; at < model_OUTPUT_COUNT; at++) {
        FILE *file = numbered(at, "out", "wb");
        fwrite(first[at].data, 1, bytes(&first[at]), file);
        fclose(file);
    }

    pthread_t threads[THREADS];
    for (int at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, run_again, NULL);
    /* The fork comes while those threads run, and so while one of them is likely to have the workers. */
    if (count > 1 && strcmp(arguments[1], "fork") == 0) {
        usleep(200);
        int status;
        pid_t child = fork();
        if (child == 0) {
            run_again(NULL);
            model_close(session);
            _exit(0);
        }
        assert(waitpid(child, &status, 0) == child && status == 0);
    }
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    model_close(session);
    return 0;
}
