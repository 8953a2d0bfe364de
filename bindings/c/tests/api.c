// Calls every function rightly and wrongly, on the virtual GPU. Run it from the top of the checkout.

#include <hcq.h>

#include "expect.h"

#define PATIENCE 60000000000u

static hcq_device *gpu;
static hcq_kernel *multiply_add;

static hcq_buffer *word(uint32_t value) {
  hcq_buffer *buffer;
  OK(hcq_alloc(gpu, 4, HCQ_MEMORY_DEVICE, &buffer));
  OK(hcq_buffer_write(buffer, 0, &value, 4));
  return buffer;
}

static uint32_t value_of(const hcq_buffer *buffer) {
  uint32_t value;
  OK(hcq_buffer_read(buffer, 0, &value, 4));
  return value;
}

#define RELEASE(...)                                                     \
  do {                                                                   \
    const void *all[] = {__VA_ARGS__};                                   \
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) hcq_release(all[i]); \
  } while (0)

static void load(void) {
  static char code[1 << 20];
  FILE *file = fopen("kernels/suite.hsaco", "rb");
  EXPECT(file != NULL);
  size_t bytes = fread(code, 1, sizeof code, file);
  fclose(file);
  hcq_program *program;
  hcq_buffer *global;
  FAILS(HCQ_CODE_OBJECT, "", hcq_load(gpu, code, 100, &program));
  OK(hcq_load(gpu, code, bytes, &program));
  FAILS(HCQ_NOT_FOUND, "nothing", hcq_program_global(program, "nothing", &global));
  REFUSED("not UTF-8", hcq_program_kernel(program, "\xff", &multiply_add));
  OK(hcq_program_kernel(program, "multiply_add", &multiply_add));
  hcq_release(program);
}

// Every function that takes a handle, with `bad` in its place and all else as right as can be.
static void refuses_the_handle(void *bad, const char *words) {
  union { hcq_buffer *buffer; hcq_program *program; hcq_kernel *kernel; hcq_list *list; hcq_queue *queue;
          hcq_signal *signal; hcq_ticket *ticket; hcq_timestamp *time; hcq_checkpoint *checkpoint; } out = {0};
  hcq_device_info device = {.size = sizeof device};
  hcq_buffer_info buffer = {.size = sizeof buffer};
  hcq_kernel_info kernel = {.size = sizeof kernel};
  hcq_launch launch = {.size = sizeof launch};
  hcq_ticket *tickets[] = {bad};
  const char *text;
  bool flag;
  uint64_t number;
  size_t index;
  REFUSED(words, hcq_device_describe(bad, &device));
  REFUSED(words, hcq_device_check(bad));
  REFUSED(words, hcq_device_trim(bad));
  REFUSED(words, hcq_device_take_printed(bad, &text, &flag));
  REFUSED(words, hcq_alloc(bad, 4, HCQ_MEMORY_HOST, &out.buffer));
  REFUSED(words, hcq_import(bad, &number, 8, false, NULL, NULL, &out.buffer));
  REFUSED(words, hcq_wrap(bad, 4096, 8, NULL, NULL, &out.buffer));
  REFUSED(words, hcq_buffer_slice(bad, 0, 0, &out.buffer));
  REFUSED(words, hcq_buffer_describe(bad, &buffer));
  REFUSED(words, hcq_buffer_write(bad, 0, NULL, 0));
  REFUSED(words, hcq_buffer_read(bad, 0, NULL, 0));
  REFUSED(words, hcq_buffer_share(bad, gpu));
  REFUSED(words, hcq_load(bad, "", 0, &out.program));
  REFUSED(words, hcq_program_kernel(bad, "", &out.kernel));
  REFUSED(words, hcq_program_global(bad, "", &out.buffer));
  REFUSED(words, hcq_kernel_describe(bad, &kernel));
  REFUSED(words, hcq_list_create(bad, HCQ_ENGINE_COPY, &out.list));
  REFUSED(words, hcq_list_clear(bad));
  REFUSED(words, hcq_list_exec(bad, &launch, NULL));
  REFUSED(words, hcq_list_barrier(bad));
  REFUSED(words, hcq_list_copy(bad, bad, bad, NULL));
  REFUSED(words, hcq_list_fill(bad, bad, 0, NULL));
  REFUSED(words, hcq_list_update(bad, bad, NULL, 0, NULL));
  REFUSED(words, hcq_list_wait(bad, bad, 0, NULL));
  REFUSED(words, hcq_list_signal(bad, bad, 0, NULL));
  REFUSED(words, hcq_list_timestamp(bad, bad, NULL));
  REFUSED(words, hcq_list_keep_alive(bad, bad));
  REFUSED(words, hcq_queue_create(bad, HCQ_ENGINE_COPY, NULL, &out.queue));
  REFUSED(words, hcq_queue_submit(bad, bad, NULL, NULL));
  REFUSED(words, hcq_queue_write(bad, bad, 0, NULL, 0));
  REFUSED(words, hcq_queue_synchronize(bad, 0));
  REFUSED(words, hcq_queue_wait_for_stream(bad, NULL));
  REFUSED(words, hcq_queue_make_stream_wait(bad, NULL));
  REFUSED(words, hcq_signal_create(bad, false, 0, &out.signal));
  REFUSED(words, hcq_signal_get(bad, &number));
  REFUSED(words, hcq_signal_set(bad, 0));
  REFUSED(words, hcq_signal_at(bad, 0, &out.ticket));
  REFUSED(words, hcq_wait(bad, 0));
  REFUSED(words, hcq_wait_any(tickets, 1, 0, &index));
  REFUSED(words, hcq_timestamp_create(bad, &out.time));
  REFUSED(words, hcq_timestamp_get(bad, &number));
  REFUSED(words, hcq_checkpoint_load(bad, "", &out.checkpoint, &index));
  REFUSED("", hcq_set_label(bad, ""));
  EXPECT(out.buffer == NULL);
}

static void structures_carry_their_size(void) {
  hcq_device_info info = {0};
  REFUSED("set it to its sizeof", hcq_device_describe(gpu, &info));
  info.size = sizeof info;
  OK(hcq_device_describe(gpu, &info));
  EXPECT(strcmp(info.target, "gfx1100") == 0 && info.is_virtual && info.available_bytes > 0);

  struct { hcq_queue_options known; uint64_t newer; } options = {{.size = sizeof options}, 1};
  hcq_queue *queue;
  REFUSED("this version of hcq lacks", hcq_queue_create(gpu, HCQ_ENGINE_COPY, &options.known, &queue));
  options.newer = 0;
  REFUSED("is not an hcq_engine", hcq_queue_create(gpu, 2, &options.known, &queue));
  REFUSED("is null", hcq_queue_create(gpu, HCQ_ENGINE_COPY, &options.known, NULL));
  OK(hcq_queue_create(gpu, HCQ_ENGINE_COPY, &options.known, &queue));
  FAILS(HCQ_UNSUPPORTED, "", hcq_queue_wait_for_stream(queue, NULL));
  hcq_release(queue);
}

static void every_command_is_patched_in_one_batch(void) {
  hcq_buffer *a = word(0), *b = word(0), *c = word(0), *d = word(0);
  hcq_signal *gate, *count;
  hcq_timestamp *first, *second;
  hcq_list *list;
  hcq_queue *queue;
  OK(hcq_signal_create(gpu, false, 0, &gate));
  OK(hcq_signal_create(gpu, true, 0, &count));
  OK(hcq_timestamp_create(gpu, &first));
  OK(hcq_timestamp_create(gpu, &second));
  OK(hcq_list_create(gpu, HCQ_ENGINE_COMPUTE, &list));
  OK(hcq_queue_create(gpu, HCQ_ENGINE_COMPUTE, NULL, &queue));

  hcq_kernel_info kernel = {.size = sizeof kernel};
  hcq_buffer_info of_c = {.size = sizeof of_c};
  OK(hcq_kernel_describe(multiply_add, &kernel));
  OK(hcq_buffer_describe(c, &of_c));
  EXPECT(kernel.arg_count == 4 && kernel.arg_offsets[3] == 20 && of_c.host_pointer == NULL);
  struct { uint64_t out, in; uint32_t factor, addend; } block = {of_c.address, of_c.address, 1, 0};
  hcq_grid one = {{1, 1, 1}, {1, 1, 1}, 0};
  hcq_launch launch = {.size = sizeof launch, .kernel = multiply_add, .grid = {{0, 1, 1}, {1, 1, 1}, 0},
                       .packed = &block, .packed_bytes = sizeof block};
  uint32_t seven = 7;
  hcq_patch patches[] = {
      {.signal = gate, .value = 1},  {.to = a, .pattern = 5}, {.to = b, .data = &seven, .bytes = 4},
      {.to = c, .from = a},          {.grid = &one},          {.data = &block, .bytes = sizeof block},
      {.timestamp = second},         {.signal = count, .value = 1ull << 20},
  };
  for (size_t i = 0; i < 8; i++) patches[i].size = sizeof *patches;
  OK(hcq_list_wait(list, gate, 0, &patches[0].slot));
  OK(hcq_list_fill(list, d, 1, &patches[1].slot));
  OK(hcq_list_update(list, a, &seven, 1, &patches[2].slot));
  OK(hcq_list_copy(list, b, d, &patches[3].slot));
  OK(hcq_list_exec(list, &launch, &patches[4].slot));
  OK(hcq_set_label(list, "the launch"));
  OK(hcq_list_keep_alive(list, c));
  OK(hcq_list_barrier(list));
  OK(hcq_list_timestamp(list, first, &patches[6].slot));
  OK(hcq_list_signal(list, count, 1, &patches[7].slot));
  OK(hcq_queue_submit(queue, list, NULL, NULL));

  patches[5].slot = patches[4].slot;
  block.factor = 100;
  hcq_submission submission = {.size = sizeof submission, .patches = patches, .patch_count = 8};
  hcq_ticket *tickets[2];
  size_t index;
  OK(hcq_signal_at(gate, 2, &tickets[0]));
  OK(hcq_queue_submit(queue, list, &submission, &tickets[1]));
  OK(hcq_queue_write(queue, d, 1, &seven, 1));
  FAILS(HCQ_TIMEOUT, "timed out", hcq_wait(tickets[1], 1000000));
  OK(hcq_signal_set(gate, 1));
  OK(hcq_wait_any(tickets, 2, PATIENCE, &index));
  OK(hcq_queue_synchronize(queue, PATIENCE));
  uint64_t value, times[2];
  OK(hcq_signal_get(count, &value));
  OK(hcq_timestamp_get(first, &times[0]));
  OK(hcq_timestamp_get(second, &times[1]));
  EXPECT(index == 1 && value == 1ull << 20 && times[0] < times[1]);
  EXPECT(value_of(a) == 5 && value_of(b) == 7 && value_of(c) == 500 && value_of(d) == 0x701);

  patches[1].to = NULL;
  REFUSED("patch 1: hcq_buffer is null", hcq_queue_submit(queue, list, &submission, NULL));
  OK(hcq_list_clear(list));
  REFUSED("patch 0: the slot is from", hcq_queue_submit(queue, list, &submission, NULL));
  RELEASE(a, b, c, d, gate, count, first, second, list, queue, tickets[0], tickets[1]);
}

static void count_call(void *calls) { ++*(int *)calls; }

static void lent_memory_is_released_once_and_only_after_success(void) {
  static uint32_t own[2] = {1, 2};
  int calls = 0;
  hcq_buffer *whole, *part;
  REFUSED("at least one byte", hcq_import(gpu, own, 0, false, count_call, &calls, &whole));
  REFUSED("there cannot be", hcq_wrap(gpu, 0, 8, count_call, &calls, &whole));
  OK(hcq_import(gpu, own, sizeof own, false, count_call, &calls, &whole));
  REFUSED("not within", hcq_buffer_slice(whole, 4, SIZE_MAX, &part));
  OK(hcq_buffer_slice(whole, 4, 4, &part));
  hcq_retain(part);
  RELEASE(whole, part, NULL);
  EXPECT(calls == 0 && value_of(part) == 2);
  hcq_release(part);
  EXPECT(calls == 1);
}

static void a_checkpoint_names_what_it_skipped(void) {
  hcq_checkpoint *checkpoint;
  hcq_tensor tensor = {.size = sizeof tensor};
  size_t count, skipped = 0;
  FAILS(HCQ_CHECKPOINT, "nowhere", hcq_checkpoint_load(gpu, "nowhere", &checkpoint, &count));
  OK(hcq_checkpoint_load(gpu, "tests/data/checkpoint-cases/pth-exotic", &checkpoint, &count));
  for (size_t i = 0; i < count; i++) {
    OK(hcq_checkpoint_tensor(checkpoint, i, &tensor));
    EXPECT((tensor.skipped == NULL) == (tensor.buffer != NULL && tensor.dtype != NULL));
    skipped += tensor.skipped != NULL;
    hcq_release(tensor.buffer);
  }
  EXPECT(0 < skipped && skipped < count);
  REFUSED("there is no tensor", hcq_checkpoint_tensor(checkpoint, count, &tensor));
  REFUSED("is null", hcq_checkpoint_tensor(NULL, 0, &tensor));
  refuses_the_handle(checkpoint, "an hcq_checkpoint was given for an hcq_");
  hcq_release(checkpoint);
}

int main(void) {
  REFUSED("not a device name", hcq_open("gpu", &gpu));
  OK(hcq_open("sim:0", &gpu));
  load();
  refuses_the_handle(NULL, "is null");
  structures_carry_their_size();
  every_command_is_patched_in_one_batch();
  lent_memory_is_released_once_and_only_after_success();
  a_checkpoint_names_what_it_skipped();
  REFUSED("already installed", hcq_decline_sigbus_handler());
  RELEASE(multiply_add, gpu);
  puts("passed");
  return 0;
}
