/* The model `@NAME@`, built by Eggja for @PROCESSOR@.

   Link with lib@NAME@.so, or compile @NAME@.c into your program and link with -pthread -lm:

       cc @FLAGS@ -c @NAME@.c

   Neither needs anything of Eggja's. Both read the weights from @NAME@.weights. */

#ifndef EGGJA_MODEL_@NAME@_H
#define EGGJA_MODEL_@NAME@_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifndef EGGJA_TENSOR_DEFINED
#define EGGJA_TENSOR_DEFINED
/* An input or an output. Its data is dense and row-major, and a `bool` is one byte, 0 or 1. */
typedef struct {
    const char *name;
    const char *dtype; /* "f32", "i64", "bool" and so on */
    int rank;
    int64_t shape[@MAX_RANK@];
    void *data;
} eggja_tensor;
#endif

/* Initializers for arrays of eggja_tensor, with all but the data filled in. A ranged axis has its greatest length. */
@TENSORS@
typedef struct @NAME@_session @NAME@_session;

/* Maps the weights and starts the workers. It runs on at most `threads` threads, and never on more than the
   process may use or the model was planned for; 0 means all of those. It returns NULL on failure. */
@NAME@_session *@NAME@_open(const char *weights_path, int threads);

/* Runs the model, and returns 0 on success. Tensors are found by name, in any order. An input that has a
   default may be left out, and so may any output. A donated input is overwritten.
   Any number of threads may call this at once, and a failure leaves the session usable. */
int @NAME@_run(@NAME@_session *session, const eggja_tensor *inputs, size_t input_count,
    const eggja_tensor *outputs, size_t output_count);

/* Why the calling thread's last call to @NAME@_open or @NAME@_run failed; empty if it did not. */
const char *@NAME@_error(void);

/* Stops the workers and frees the session, which no call may still be using. NULL is ignored. */
void @NAME@_close(@NAME@_session *session);

#ifdef __cplusplus
}
#endif

#endif
