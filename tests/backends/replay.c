// Runs jobs for a test that cannot load the kernels itself, as under an emulator.
//
// A request is the number of blocks, then each block's address in the test, size and bytes, then
// the addresses of the job's steps, of its times and of the scratch memory, the number of steps,
// and the places of the pointers to translate. The answer is every block's bytes.
#include <stdio.h>
#include <stdlib.h>

#include "run.c"

static struct array {
  int64_t address, size;
  char *copy;
} *blocks;
static int64_t block_count;

static int64_t number(void) {
  int64_t value;
  if (fread(&value, sizeof value, 1, stdin) != 1) exit(0);
  return value;
}

static void *translated(int64_t address) {
  for (struct array *b = blocks; b < blocks + block_count; b++)
    if (b->address <= address && address < b->address + b->size)
      return b->copy + (address - b->address);
  return NULL;
}

int main(void) {
  fwrite(&convloom_traits, sizeof convloom_traits, 1, stdout);
  for (;;) {
    fflush(stdout);
    block_count = number();
    blocks = calloc(block_count, sizeof *blocks);
    for (struct array *b = blocks; b < blocks + block_count; b++) {
      b->address = number();
      b->size = number();
      b->copy = malloc(b->size);
      if (fread(b->copy, b->size, 1, stdin) != 1) return 1;
    }
    int32_t taken[COUNTER_WORDS] = {0};
    struct job job = {.taken = taken, .threads = 1};
    job.steps = translated(number());
    job.seconds = translated(number());
    void *scratch = translated(number());
    job.step_count = number();
    struct step *steps = malloc(job.step_count * sizeof *steps);
    job.steps = memcpy(steps, job.steps, job.step_count * sizeof *steps);
    for (int64_t left = number(); left; left--) {
      int64_t offset = number();
      for (int index = 0; index < job.step_count; index++) {
        void **pointer = (void **)((char *)(steps + index) + offset);
        *pointer = translated((int64_t)*pointer);
      }
    }
    convloom_run(&job, 0, scratch);
    for (struct array *b = blocks; b < blocks + block_count; b++) {
      fwrite(b->copy, b->size, 1, stdout);
      free(b->copy);
    }
    free(steps);
    free(blocks);
  }
}
