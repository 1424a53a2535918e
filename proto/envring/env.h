/* The env plug-in ABI: how a worker steps native envs, the built-in ones included.
 *
 * A plug-in is a shared library that exports envring_get_plugin(). For each pool it makes one
 * batch of envs. The worker's threads call the plug-in for different envs at once, and never for
 * one env twice at once. The worker owns seeding, time limits, autoreset and episode statistics.
 *
 * Within one ABI version, structs only grow at their end. <envring/env.hpp> is a C++ layer over
 * this header.
 */
#ifndef ENVRING_ENV_H_
#define ENVRING_ENV_H_

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): this header is C */

#ifdef __cplusplus
extern "C" {
#endif

#define ENVRING_ABI_VERSION 1

/* Element types. The numbers are also those of records and snapshots, so they never change. */
enum {
  ENVRING_NO_TYPE = 0,
  ENVRING_BOOL = 1,
  ENVRING_INT8 = 2,
  ENVRING_INT16 = 3,
  ENVRING_INT32 = 4,
  ENVRING_INT64 = 5,
  ENVRING_UINT8 = 6,
  ENVRING_UINT16 = 7,
  ENVRING_UINT32 = 8,
  ENVRING_UINT64 = 9,
  ENVRING_FLOAT16 = 10,
  ENVRING_FLOAT32 = 11,
  ENVRING_FLOAT64 = 12,
  ENVRING_TEXT = 13, /* UTF-8; count is the number of bytes */
  /* Added to BOOL, INT64 or FLOAT64: Python sees a bool, int or float and not a NumPy scalar. */
  ENVRING_PLAIN = 64
};

/* A scalar, a flat array or a text. */
typedef struct envring_field {
  uint32_t type;
  uint32_t is_array;
  uint64_t count;
  const void* data;
} envring_field;

/* Named fields: an env's kwargs, a reset's options or a saved state. */
typedef struct envring_fields envring_fields;

/* The worker's services. `env` is always the env that the current call is about. */
typedef struct envring_host envring_host;
struct envring_host {
  /* The field of that name or NULL, valid until the current call returns. A kwarg that no env
   * asks for is an error. */
  const envring_field* (*get)(const envring_fields* fields, const char* name);
  /* Adds a field to the call's output: the info in reset() and step(), the state in save(), or
   * the list in parameters(). */
  void (*put)(const envring_host* host, uint32_t env, const char* name, const envring_field* field);
  /* Draw from the env's random stream, as NumPy's Generator.random() and standard_normal() do. */
  double (*uniform)(const envring_host* host, uint32_t env);
  double (*normal)(const envring_host* host, uint32_t env);
  /* Fails the call for this env. The trainer sees a ValueError if `bad_input` is set. */
  void (*fail)(const envring_host* host, uint32_t env, int bad_input, const char* message);
  /* Shows the trainer a warning. */
  void (*warn)(const envring_host* host, uint32_t env, const char* message);
};

#define ENVRING_MAX_DIMS 4

/* Discrete(choices) if `choices` is not zero, with one INT64 element. Otherwise a Box. */
typedef struct envring_space {
  uint32_t type;
  uint32_t choices;
  uint32_t ndim;
  uint32_t shape[ENVRING_MAX_DIMS];
  const double* low; /* a bound for each element, or NULL for none; valid until destroy() */
  const double* high;
} envring_space;

typedef struct envring_spec {
  envring_space observation;
  envring_space action;
  uint32_t max_episode_steps; /* the default time limit; zero for none */
  uint32_t frame_width;       /* in pixels; zero if there is no render() */
  uint32_t frame_height;
  double frames_per_second;
} envring_spec;

/* The batch in shared memory. Index every array by env. */
typedef struct envring_rows {
  const char* actions; /* a row starts at env * action_stride */
  uint64_t action_stride;
  const uint8_t* action_types; /* INT64 for Discrete; FLOAT32 or FLOAT64, as given, for a Box */
  char* observations;
  uint64_t observation_stride;
  double* rewards;
  uint8_t* reward_types; /* what Python sees of the reward: FLOAT64 unless the env changes it */
  uint8_t* terminated;
  uint8_t* truncated;
} envring_rows;

/* The purposes of parameters(). A given value that the plug-in does not get() is an error. */
enum {
  ENVRING_LIST_PARAMETERS = 0,  /* put() each parameter's current value, as FLOAT64 */
  ENVRING_CHECK_PARAMETERS = 1, /* fail() if any of `values` is invalid, and change nothing */
  ENVRING_APPLY_PARAMETERS = 2  /* take `values`, which were checked; reset() or load() follows */
};

typedef struct envring_plugin {
  uint32_t abi_version; /* ENVRING_ABI_VERSION */
  uint32_t size;        /* sizeof(envring_plugin) */

  /* Returns the batch and fills `spec`, which starts zeroed, or calls fail() and returns NULL.
   * `kwargs` has an entry for each env. Envs with equal kwargs may share one pointer. */
  void* (*create)(const envring_host* host, uint32_t num_envs, const envring_fields* const* kwargs,
                  envring_spec* spec);
  void (*destroy)(void* batch);
  /* Writes the first observation. */
  void (*reset)(void* batch, uint32_t env, const envring_fields* options, const envring_rows* rows);
  /* Writes the observation, reward and both flags of each env in [begin, end). */
  void (*step)(void* batch, uint32_t begin, uint32_t end, const envring_rows* rows);

  /* The functions below may be NULL. */

  /* save() calls put() for all that later steps depend on, and load() restores those fields. */
  void (*save)(void* batch, uint32_t env);
  void (*load)(void* batch, uint32_t env, const envring_fields* state);
  /* Lists, checks or applies what a trainer may change between episodes, such as masses. */
  void (*parameters)(void* batch, uint32_t env, int purpose, const envring_fields* values);
  /* Draws frame_height rows of frame_width RGB pixels, top row first. */
  void (*render)(void* batch, uint32_t env, uint8_t* rgb);
} envring_plugin;

/* `name` picks one of several envs in a library: it is what follows "lib.so:", or else "".
 * Returns NULL if there is no such env. */
__attribute__((visibility("default"))) const envring_plugin* envring_get_plugin(const char* name);

#ifdef __cplusplus
}
#endif

#endif /* ENVRING_ENV_H_ */
