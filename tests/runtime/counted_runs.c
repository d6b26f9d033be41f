/* Counts the allocations, locks and system calls of a session's first runs in an arena.
 *
 *     tenon_counted_runs MODEL.tenon SIZE RUNS < inputs > outputs
 *
 * SIZE stands for each symbolic size, and all elements have four bytes. Each run takes the inputs'
 * bytes from stdin, and gives the outputs' to stdout. Two sets of counts follow: those of the runs,
 * and those after one more of each kind, which shows that the counting works. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <tenon/c_api.h>
#include <unistd.h>

enum { most_ports = 8, most_axes = 8, most_bytes = 1 << 24, alignment = 64 };

typedef struct {
  int64_t allocations, locks, system_calls;
} Counts;

static volatile Counts counts;

/* NOLINTBEGIN(readability-identifier-naming): glibc names these. */
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void* __libc_memalign(size_t multiple, size_t bytes);
void __libc_free(void* block);
/* NOLINTEND(readability-identifier-naming) */

static void* counted(void* block) {
  ++counts.allocations;
  return block;
}

void* malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
void* realloc(void* block, size_t bytes) { return counted(__libc_realloc(block, bytes)); }
void* aligned_alloc(size_t multiple, size_t bytes) {
  return counted(__libc_memalign(multiple, bytes));
}
void free(void* block) {
  if (block != NULL) __libc_free(counted(block));
}

int pthread_mutex_lock(pthread_mutex_t* mutex) {
  static int (*lock)(pthread_mutex_t*);
  if (lock == NULL) lock = dlsym(RTLD_NEXT, "pthread_mutex_lock");
  ++counts.locks;
  return lock(mutex);
}

static void count_system_call(int signal_number) {
  (void)signal_number;
  ++counts.system_calls;
}

static void require(int holds, const char* what) {
  if (holds) return;
  (void)!write(STDERR_FILENO, what, strlen(what));
  _exit(1);
}

static void check(tenon_error* error) {
  if (error != NULL) require(0, tenon_error_message(error));
}

/* From here on, any call but those that report the result is counted, and not made. */
static void trap_system_calls(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigreturn, 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  signal(SIGSYS, count_system_call);
  require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0,
          "cannot filter system calls");
}

typedef struct {
  tenon_tensor tensors[most_ports];
  int64_t shapes[most_ports][most_axes];
  size_t bytes[most_ports];
  tenon_tensors list;
} Ports;

static void describe(Ports* ports, tenon_tensors declared, int64_t size) {
  for (size_t i = 0; i < declared.count; ++i) {
    ports->tensors[i] = declared.items[i];
    ports->tensors[i].shape = ports->shapes[i];
    ports->bytes[i] = 4;
    for (size_t axis = 0; axis < declared.items[i].rank; ++axis) {
      const int64_t fixed = declared.items[i].shape[axis];
      ports->shapes[i][axis] = fixed < 0 ? size : fixed;
      ports->bytes[i] *= ports->shapes[i][axis];
    }
  }
  ports->list = (tenon_tensors){ports->tensors, declared.count};
}

/* Returns the end of the tensors. */
static char* place(Ports* ports, char* next) {
  for (size_t i = 0; i < ports->list.count; next += ports->bytes[i++])
    ports->tensors[i].data = next;
  return next;
}

static void emit(const void* data, size_t bytes) {
  require(write(STDOUT_FILENO, data, bytes) == (ssize_t)bytes, "cannot write");
}

int main(int argc, char** argv) {
  static char file[most_bytes], given[most_bytes], results[most_bytes];
  require(argc == 4, "expected a model, a size and a number of runs");
  FILE* source = fopen(argv[1], "rb");
  require(source != NULL && fread(given, 1, most_bytes, stdin) > 0, "cannot read");
  tenon_model* model = NULL;
  check(tenon_load_bytes(file, fread(file, 1, most_bytes, source), 1, &model));
  Ports inputs, out;
  describe(&inputs, tenon_model_inputs(model), atoi(argv[2]));
  describe(&out, tenon_model_outputs(model), atoi(argv[2]));
  tenon_memory memory;
  check(tenon_memory_needed(model, inputs.list, &memory));
  tenon_session* session = NULL;
  check(tenon_session_new(model, &session));
  char* arena = malloc(memory.arena_bytes + alignment);

  trap_system_calls();
  counts = (Counts){0};
  char* next_input = given;
  char* next_result = results;
  for (int run = 0, runs = atoi(argv[3]); run < runs; ++run) {
    next_input = place(&inputs, next_input);
    next_result = place(&out, next_result);
    memset(arena, 0xff, memory.arena_bytes + alignment);
    check(tenon_session_run_in_arena(session, NULL, inputs.list, out.list,
                                     arena + run * 13 % alignment, memory.arena_bytes));
  }
  Counts seen[2] = {counts};
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&mutex);
  tenon_error_free(tenon_session_reset(NULL));
  getppid();
  seen[1] = counts;
  emit(results, next_result - results);
  emit(seen, sizeof seen);
  _exit(0);
}
