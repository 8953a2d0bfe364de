// Copies numbers to the GPU, and replays one launch on them with another addend each time.
//
//   cc replay.c $(pkg-config --cflags --libs hcq) -o replay
//   ./replay kernels/suite.hsaco [DEVICE]      (suite.gfx12.hsaco for RDNA4, suite.ptx for NVIDIA)

#include <hcq.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT 256
#define ROUNDS 10
#define TIMEOUT_NS 60000000000u

static void check(hcq_status status) {
  if (status != HCQ_OK) {
    fprintf(stderr, "error: %s\n", hcq_last_error());
    exit(1);
  }
}

static hcq_kernel *load_kernel(hcq_device *gpu, const char *path, const char *name) {
  static char code[1 << 20];
  FILE *file = fopen(path, "rb");
  if (file == NULL) {
    perror(path);
    exit(1);
  }
  size_t bytes = fread(code, 1, sizeof code, file);
  fclose(file);

  hcq_program *program;
  hcq_kernel *kernel;
  check(hcq_load(gpu, code, bytes, &program));
  check(hcq_program_kernel(program, name, &kernel));
  hcq_release(program);  // The kernel keeps it loaded.
  return kernel;
}

// Starts a copy of 0, 1, 2, ... to `numbers` on a copy engine, and gives the moment when it is done.
static hcq_ticket *start_upload(hcq_device *gpu, hcq_queue *copies, hcq_buffer *numbers) {
  hcq_buffer *pinned;
  hcq_buffer_info info = {.size = sizeof info};
  check(hcq_alloc(gpu, COUNT * sizeof(uint32_t), HCQ_MEMORY_HOST, &pinned));
  check(hcq_buffer_describe(pinned, &info));
  for (uint32_t i = 0; i < COUNT; i++) ((uint32_t *)info.host_pointer)[i] = i;

  hcq_list *upload;
  hcq_ticket *uploaded;
  check(hcq_list_create(gpu, HCQ_ENGINE_COPY, &upload));
  check(hcq_list_copy(upload, numbers, pinned, NULL));
  check(hcq_queue_submit(copies, upload, NULL, &uploaded));
  // The queue holds on to both until the copy has run.
  hcq_release(upload);
  hcq_release(pinned);
  return uploaded;
}

int main(int argc, char **argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: %s CODE_OBJECT [DEVICE]\n", argv[0]);
    return 2;
  }
  hcq_device *gpu;
  hcq_queue *copies, *compute;
  hcq_buffer *numbers;
  check(hcq_open(argv[2], &gpu));
  check(hcq_queue_create(gpu, HCQ_ENGINE_COPY, NULL, &copies));
  check(hcq_queue_create(gpu, HCQ_ENGINE_COMPUTE, NULL, &compute));
  check(hcq_alloc(gpu, COUNT * sizeof(uint32_t), HCQ_MEMORY_DEVICE, &numbers));
  hcq_kernel *multiply_add = load_kernel(gpu, argv[1], "multiply_add");
  hcq_ticket *done = start_upload(gpu, copies, numbers);

  uint32_t factor = 1, addend = 0;
  hcq_arg args[] = {
      {.buffer = numbers},
      {.buffer = numbers},
      {.value = &factor, .bytes = sizeof factor},
      {.value = &addend, .bytes = sizeof addend},
  };
  hcq_launch launch = {
      .size = sizeof launch,
      .kernel = multiply_add,
      .grid = {.groups = {COUNT / 64, 1, 1}, .group_size = {64, 1, 1}},
      .args = args,
      .arg_count = 4,
  };
  hcq_list *step;
  hcq_patch patch = {.size = sizeof patch, .arg_index = 3, .arg = args[3]};
  check(hcq_list_create(gpu, HCQ_ENGINE_COMPUTE, &step));
  check(hcq_list_exec(step, &launch, &patch.slot));

  // One call patches the list and submits it. Earlier rounds keep the addend that they were given.
  for (addend = 1; addend <= ROUNDS; addend++) {
    hcq_ticket *before = done;
    hcq_submission submission = {
        .size = sizeof submission,
        .patches = &patch,
        .patch_count = 1,
        .waits = &before,
        .wait_count = 1,
    };
    check(hcq_queue_submit(compute, step, &submission, &done));
    hcq_release(before);
  }

  uint32_t results[COUNT], wrong = 0;
  check(hcq_wait(done, TIMEOUT_NS));
  check(hcq_buffer_read(numbers, 0, results, sizeof results));
  check(hcq_device_check(gpu));
  for (uint32_t i = 0; i < COUNT; i++) wrong += results[i] != i + ROUNDS * (ROUNDS + 1) / 2;
  printf("%u of %d numbers are wrong\n", wrong, COUNT);

  const void *handles[] = {gpu, copies, compute, numbers, multiply_add, step, done};
  for (size_t i = 0; i < sizeof handles / sizeof *handles; i++) hcq_release(handles[i]);
  return wrong != 0;
}
