/*
 * hcq drives AMD GPUs straight through /dev/kfd, and NVIDIA GPUs through their driver.
 * Record commands in a list, submit it to a queue, and wait for the ticket.
 *
 * Status. A function returns HCQ_OK, or why it failed; hcq_last_error() then has the message.
 * A failed call writes no output, and takes ownership of nothing.
 *
 * Handles. Each handle that a call gives you is a counted reference, which you own and end with
 * hcq_release(). Handles that you pass are only borrowed: a list holds on to what it names, and a
 * queue to what it was given. So you can release any handle at any time, in any order. A null
 * handle, or one of the wrong kind, gives HCQ_INVALID. A released one must not be used.
 *
 * Memory. hcq keeps no pointer that you pass, except in hcq_import() and hcq_wrap(). Strings are
 * UTF-8 and end in a zero. Those that hcq gives you are its own, and say how long they last.
 *
 * Structures. Zero one, and set `size` to its sizeof, whether hcq is to read it or to fill it.
 * Later versions add fields at the end, and a zero in such a field keeps today's behaviour.
 *
 * Threads. Any thread may use any handle. Calls on one list or queue take turns.
 */

#ifndef HCQ_H
#define HCQ_H

/* cbindgen writes this file from bindings/c/src: see docs/testing.md. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call ended. Later versions may add values.
typedef enum hcq_status {
  // It succeeded.
  HCQ_OK = 0,
  // An argument was refused.
  HCQ_INVALID = 1,
  // The device cannot be opened.
  HCQ_UNAVAILABLE = 2,
  // The device cannot do that.
  HCQ_UNSUPPORTED = 3,
  // There is too little device or host memory.
  HCQ_OUT_OF_MEMORY = 4,
  // A program has no kernel or variable of that name.
  HCQ_NOT_FOUND = 5,
  // The device has no more hardware queues.
  HCQ_OUT_OF_QUEUES = 6,
  // Linux or CUDA refused a call.
  HCQ_SYSTEM = 7,
  // A file could not be read.
  HCQ_READ = 8,
  // A deadline passed. Nothing was freed, and you can wait again.
  HCQ_TIMEOUT = 9,
  // The device has stopped, for the rest of the process.
  HCQ_FAULT = 10,
  // A submission was cut short, and its queue takes no more.
  HCQ_QUEUE_FAILED = 11,
  // The handle belongs to the process that forked this one.
  HCQ_FORKED = 12,
  // A code object was refused.
  HCQ_CODE_OBJECT = 13,
  // A checkpoint was refused.
  HCQ_CHECKPOINT = 14,
  // Under HCQ_GUARD=1, something wrote outside a buffer.
  HCQ_OVERRUN = 15,
  // hcq has a bug. Please report it, with the message.
  HCQ_INTERNAL = 16,
} hcq_status;

// A run of bytes that a GPU can reach. Its memory is freed when it, its slices, and all lists and
// unfinished work that name it are gone.
typedef struct hcq_buffer hcq_buffer;

// The tensors of a checkpoint, in device memory.
typedef struct hcq_checkpoint hcq_checkpoint;

// An open GPU, from which everything else is made.
typedef struct hcq_device hcq_device;

// A kernel of a program, which it keeps loaded.
typedef struct hcq_kernel hcq_kernel;

// Commands for a queue of the same engine, which runs them in order. A list can be submitted any
// number of times, and changed at any time: unfinished work keeps the form that it was submitted in.
typedef struct hcq_list hcq_list;

// A code object in a device's memory.
typedef struct hcq_program hcq_program;

// Runs lists in the order of their submission. Queues run side by side, and only signals and tickets
// order them. A queue is costly to make.
typedef struct hcq_queue hcq_queue;

// A number that queues and the host set and wait for. What was written before it was set is
// visible after a wait for it.
typedef struct hcq_signal hcq_signal;

// The moment at which a submission has finished, or a signal has reached a value.
typedef struct hcq_ticket hcq_ticket;

// A place for a list to write the time.
typedef struct hcq_timestamp hcq_timestamp;

// What a device is. The strings last as long as its handle.
typedef struct hcq_device_info {
  size_t size;
  // The name that opens it, such as "amd:0".
  const char *name;
  // Its instruction set, such as "gfx1100" or "sm_90".
  const char *target;
  // Its place on the PCI bus, such as "0000:03:00.0".
  const char *pci_address;
  uint64_t memory_bytes;
  // How much of that can still be allocated.
  uint64_t available_bytes;
  uint32_t compute_units;
  uint32_t wave_size;
  uint32_t max_lds_bytes;
  uint32_t max_group_size;
  uint32_t max_groups[3];
  uint32_t copy_engines;
  // Whether it loads PTX and cubins, and not AMD's code objects.
  bool is_nvidia;
  // Whether it is simulated. No time from such a device describes a card.
  bool is_virtual;
  // Whether it runs kernels. Otherwise it only copies.
  bool has_compute;
} hcq_device_info;

// Where a buffer lives.
typedef uint32_t hcq_memory;

// Called once, when hcq no longer needs your memory. That can be later than the buffer's release,
// within any call to hcq or on one of its threads. So it must not call hcq, nor wait for a lock that
// is held around such calls. It may be null.
typedef void (*hcq_release_callback)(void *context);

// What a buffer is.
typedef struct hcq_buffer_info {
  size_t size;
  // Its address as kernels see it.
  uint64_t address;
  size_t bytes;
  // Where the host reaches it, for as long as it lives. Null for device memory.
  void *host_pointer;
} hcq_buffer_info;

// What a kernel needs. The arrays last as long as its handle.
typedef struct hcq_kernel_info {
  size_t size;
  // The number of its arguments, or 0 if its code object does not describe them.
  size_t arg_count;
  // Where each lies in a packed block, and its size in bytes.
  const size_t *arg_offsets;
  const size_t *arg_sizes;
  uint32_t max_group_size;
  uint32_t static_lds_bytes;
  uint32_t wave_size;
  // The registers and the private memory of each work-item.
  uint32_t registers;
  uint32_t scratch_bytes;
} hcq_kernel_info;

// What runs a list or a queue.
typedef uint32_t hcq_engine;

// Names a recorded command for an hcq_patch, until its list is cleared. It needs no release. The
// pointer for it may be null.
typedef uint64_t hcq_slot;

// The shape of a launch. An axis that is not used has 1, not 0.
typedef struct hcq_grid {
  uint32_t groups[3];
  uint32_t group_size[3];
  // Group-shared memory (LDS) beyond what the kernel declares.
  uint32_t dynamic_lds_bytes;
} hcq_grid;

// One argument of a kernel: a buffer, or else the bytes of a value. With neither, it is a null pointer.
typedef struct hcq_arg {
  const struct hcq_buffer *buffer;
  const void *value;
  size_t bytes;
} hcq_arg;

// A launch. Its arguments are `args`, or else the one block `packed`.
typedef struct hcq_launch {
  size_t size;
  const struct hcq_kernel *kernel;
  struct hcq_grid grid;
  // Lets it overlap the launches before it, back to the last barrier or ordinary launch. It must
  // neither write what they touch nor read what they write.
  bool independent;
  const struct hcq_arg *args;
  size_t arg_count;
  // Laid out as hcq_kernel_info says. The buffers that it names need hcq_list_keep_alive().
  const void *packed;
  size_t packed_bytes;
} hcq_launch;

// How to make a queue. A zero asks for the default.
typedef struct hcq_queue_options {
  size_t size;
  // A power of two from 4 KiB to 1 GiB; by default 1 MiB.
  size_t ring_bytes;
  // How long a submission waits for room, and a release for unfinished work; by default 10 s.
  uint64_t timeout_ns;
  // Above 0 to go before other queues, and below 0 to go after them.
  int32_t priority;
  // The one copy engine to use, if `has_copy_engine`.
  uint32_t copy_engine;
  bool has_copy_engine;
} hcq_queue_options;

// A change to one recorded command. Only the fields for that kind of command are read.
typedef struct hcq_patch {
  size_t size;
  hcq_slot slot;
  // For a launch, set one of three: `grid`; `data`, as its whole packed block; or `arg`, as its
  // argument `arg_index`, counted from 0.
  const struct hcq_grid *grid;
  size_t arg_index;
  struct hcq_arg arg;
  // For a copy, a fill or an update.
  const struct hcq_buffer *to;
  // For a copy.
  const struct hcq_buffer *from;
  // For an update.
  const void *data;
  size_t bytes;
  // For a wait or a signal.
  const struct hcq_signal *signal;
  uint64_t value;
  // For a timestamp.
  const struct hcq_timestamp *timestamp;
  // For a fill.
  uint32_t pattern;
} hcq_patch;

// What goes with one submission of a list.
typedef struct hcq_submission {
  size_t size;
  // Applied to the list first, in order and for good. If one is refused, those before it stay
  // applied, and nothing is submitted.
  const struct hcq_patch *patches;
  size_t patch_count;
  // The list starts once these are reached.
  struct hcq_ticket *const *waits;
  size_t wait_count;
  // Tickets of hcq_signal_at(), which are reached when the list has finished.
  struct hcq_ticket *const *signals;
  size_t signal_count;
} hcq_submission;

// One tensor of a checkpoint. The strings and the shape last as long as the checkpoint's handle.
typedef struct hcq_tensor {
  size_t size;
  const char *name;
  // Why it could not be loaded, as a sparse matrix cannot, or null if it was. If this is not null,
  // all that follow are.
  const char *skipped;
  // As safetensors spells it, such as "BF16".
  const char *dtype;
  const size_t *shape;
  size_t rank;
  // Its row-major elements. This is a new handle, which you release.
  struct hcq_buffer *buffer;
} hcq_tensor;

// The GPU's own memory.
#define HCQ_MEMORY_DEVICE 0

// Pinned host memory, which both sides reach.
#define HCQ_MEMORY_HOST 1

// The compute units, which launch kernels and can copy between them.
#define HCQ_ENGINE_COMPUTE 0

// A copy engine, which works beside the kernels.
#define HCQ_ENGINE_COPY 1

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The message of this thread's last failed call, or "". It lasts until the thread's next failure.
const char *hcq_last_error(void);

// Adds a reference to a handle of any kind. Null is ignored.
void hcq_retain(const void *handle);

// Ends a reference to a handle of any kind. Null is ignored. Ending a queue's last reference waits
// up to its timeout for its work, and then cancels the rest.
void hcq_release(const void *handle);

// Names a buffer, a signal, or the last command of a list, in faults and timeouts.
enum hcq_status hcq_set_label(const void *handle, const char *label);

// Keeps hcq from installing its SIGBUS handler. Call it before opening a device. Without the
// handler, a submission just after Linux has reset an AMD GPU raises SIGBUS instead of failing.
enum hcq_status hcq_decline_sigbus_handler(void);

// Opens "amd:N", "cuda:N" or "sim:N". A null name opens the machine's best GPU, or the virtual one
// if it has none.
enum hcq_status hcq_open(const char *name, struct hcq_device **device);

// Describes a device.
enum hcq_status hcq_device_describe(const struct hcq_device *device, struct hcq_device_info *info);

// Gives HCQ_FAULT if the device has stopped. A ticket can be reached before the fault of its work
// is known, so call this before you trust final results.
enum hcq_status hcq_device_check(const struct hcq_device *device);

// Gives back the memory of released buffers, which is otherwise kept for the next ones.
enum hcq_status hcq_device_trim(const struct hcq_device *device);

// Gives what an AMD device's kernels have printed since the last call, and whether some of it was
// lost. The text lasts until this thread calls this again.
enum hcq_status hcq_device_take_printed(const struct hcq_device *device,
                                        const char **text,
                                        bool *is_truncated);

// Allocates bytes with unspecified contents, aligned to at least 256. In a steady state this makes
// no call to the driver.
enum hcq_status hcq_alloc(const struct hcq_device *device,
                          size_t bytes,
                          hcq_memory memory,
                          struct hcq_buffer **buffer);

// Lets the GPU use your own host memory, at any address. It must stay mapped until `release` is
// called. Memory that is `read_only` must not change either, and on AMD is copied.
enum hcq_status hcq_import(const struct hcq_device *device,
                           const void *start,
                           size_t bytes,
                           bool read_only,
                           hcq_release_callback release,
                           void *context,
                           struct hcq_buffer **buffer);

// Makes a buffer of another library's device memory, such as that of cudaMalloc. It must stay
// allocated until `release` is called.
enum hcq_status hcq_wrap(const struct hcq_device *device,
                         uint64_t address,
                         size_t bytes,
                         hcq_release_callback release,
                         void *context,
                         struct hcq_buffer **buffer);

// Makes a buffer of a part of another. The two share their memory.
enum hcq_status hcq_buffer_slice(const struct hcq_buffer *buffer,
                                 size_t offset,
                                 size_t bytes,
                                 struct hcq_buffer **part);

// Describes a buffer.
enum hcq_status hcq_buffer_describe(const struct hcq_buffer *buffer, struct hcq_buffer_info *info);

// Copies bytes to a buffer, and returns when they have arrived. It does not wait for any queue.
enum hcq_status hcq_buffer_write(const struct hcq_buffer *buffer,
                                 size_t offset,
                                 const void *data,
                                 size_t bytes);

// Copies bytes from a buffer. It does not wait for any queue.
enum hcq_status hcq_buffer_read(const struct hcq_buffer *buffer,
                                size_t offset,
                                void *data,
                                size_t bytes);

// Lets another device's lists name a buffer. Device memory gives HCQ_UNSUPPORTED unless the two GPUs
// reach each other; copy through host memory then.
enum hcq_status hcq_buffer_share(const struct hcq_buffer *buffer,
                                 const struct hcq_device *peer);

// Loads a code object, or on an NVIDIA GPU, PTX, a cubin or a fatbin.
enum hcq_status hcq_load(const struct hcq_device *device,
                         const void *code,
                         size_t bytes,
                         struct hcq_program **program);

// Finds a kernel by name.
enum hcq_status hcq_program_kernel(const struct hcq_program *program,
                                   const char *name,
                                   struct hcq_kernel **kernel);

// Finds the memory of a global variable.
enum hcq_status hcq_program_global(const struct hcq_program *program,
                                   const char *name,
                                   struct hcq_buffer **buffer);

// Describes a kernel.
enum hcq_status hcq_kernel_describe(const struct hcq_kernel *kernel, struct hcq_kernel_info *info);

// Starts an empty list.
enum hcq_status hcq_list_create(const struct hcq_device *device,
                                hcq_engine engine,
                                struct hcq_list **list);

// Empties a list and voids its slots. It keeps its memory, so recording again is cheap.
enum hcq_status hcq_list_clear(struct hcq_list *list);

// Records a copy between two buffers of one length that do not overlap.
enum hcq_status hcq_list_copy(struct hcq_list *list,
                              const struct hcq_buffer *to,
                              const struct hcq_buffer *from,
                              hcq_slot *slot);

// Records a fill of a buffer with the four little-endian bytes of `pattern`, over and over.
enum hcq_status hcq_list_fill(struct hcq_list *list,
                              const struct hcq_buffer *to,
                              uint32_t pattern,
                              hcq_slot *slot);

// Records a write of up to 256 bytes to the start of a buffer, in a compute list.
enum hcq_status hcq_list_update(struct hcq_list *list,
                                const struct hcq_buffer *to,
                                const void *data,
                                size_t bytes,
                                hcq_slot *slot);

// Records a wait until a signal is at least `value`. The signal may be submitted later, but to
// another queue.
enum hcq_status hcq_list_wait(struct hcq_list *list,
                              const struct hcq_signal *signal,
                              uint64_t value,
                              hcq_slot *slot);

// Records that a signal is set once all earlier work of the queue has finished.
enum hcq_status hcq_list_signal(struct hcq_list *list,
                                const struct hcq_signal *signal,
                                uint64_t value,
                                hcq_slot *slot);

// Records a write of the time at which all earlier work of the queue has finished.
enum hcq_status hcq_list_timestamp(struct hcq_list *list,
                                   const struct hcq_timestamp *timestamp,
                                   hcq_slot *slot);

// Has a list hold on to a buffer that its kernels reach by a raw address, as in a packed block.
enum hcq_status hcq_list_keep_alive(struct hcq_list *list, const struct hcq_buffer *buffer);

// Records a launch in a compute list. The kernel must stay within the buffers that the list names.
enum hcq_status hcq_list_exec(struct hcq_list *list,
                              const struct hcq_launch *launch,
                              hcq_slot *slot);

// Records that all earlier launches finish before anything later starts. Only independent ones
// need it.
enum hcq_status hcq_list_barrier(struct hcq_list *list);

// Makes a queue. `options` may be null.
enum hcq_status hcq_queue_create(const struct hcq_device *device,
                                 hcq_engine engine,
                                 const struct hcq_queue_options *options,
                                 struct hcq_queue **queue);

// Patches a list and hands it to a queue, without waiting for it to run. `ticket` gets the moment at
// which it has finished. `submission` and `ticket` may each be null.
enum hcq_status hcq_queue_submit(struct hcq_queue *queue,
                                 struct hcq_list *list,
                                 const struct hcq_submission *submission,
                                 struct hcq_ticket **ticket);

// Writes to a buffer after the work that a queue has, and before any that it is given later. It
// returns once it has taken the data, without waiting for the queue.
enum hcq_status hcq_queue_write(struct hcq_queue *queue,
                                const struct hcq_buffer *buffer,
                                size_t offset,
                                const void *data,
                                size_t bytes);

// Waits until all that a queue was given has finished. A timeout of 0 only asks.
enum hcq_status hcq_queue_synchronize(struct hcq_queue *queue, uint64_t timeout_ns);

// Holds back a queue's later work until a cudaStream_t of the same GPU has finished what it has now.
enum hcq_status hcq_queue_wait_for_stream(struct hcq_queue *queue,
                                          void *stream);

// Holds back a cudaStream_t's later work until a queue has finished what it has now. hcq does not see
// that work, so keep the buffers that it uses until it is done.
enum hcq_status hcq_queue_make_stream_wait(struct hcq_queue *queue,
                                           void *stream);

// Makes a signal. A timeline has 64 bits and only rises. Any other holds up to 2^31 - 1, and can be
// lowered while no unfinished work names it.
enum hcq_status hcq_signal_create(const struct hcq_device *device,
                                  bool is_timeline,
                                  uint64_t value,
                                  struct hcq_signal **signal);

// Gives a signal's value now.
enum hcq_status hcq_signal_get(const struct hcq_signal *signal, uint64_t *value);

// Sets a signal from the host.
enum hcq_status hcq_signal_set(const struct hcq_signal *signal, uint64_t value);

// Gives a ticket for the moment at which a signal is at least `value`.
enum hcq_status hcq_signal_at(const struct hcq_signal *signal,
                              uint64_t value,
                              struct hcq_ticket **ticket);

// Waits for a ticket. A timeout of 0 only asks.
enum hcq_status hcq_wait(const struct hcq_ticket *ticket, uint64_t timeout_ns);

// Waits until one of the tickets is reached, and gives the index of the first that is.
enum hcq_status hcq_wait_any(struct hcq_ticket *const *candidates,
                             size_t count,
                             uint64_t timeout_ns,
                             size_t *index);

// Makes a timestamp.
enum hcq_status hcq_timestamp_create(const struct hcq_device *device,
                                     struct hcq_timestamp **timestamp);

// Gives the time that a finished list wrote, on the device's clock. Only differences mean anything.
enum hcq_status hcq_timestamp_get(const struct hcq_timestamp *timestamp, uint64_t *nanoseconds);

// Loads a safetensors or PyTorch file, an index of shards, or a model's folder, and gives the number
// of its tensors.
enum hcq_status hcq_checkpoint_load(const struct hcq_device *device,
                                    const char *path,
                                    struct hcq_checkpoint **checkpoint,
                                    size_t *count);

// Gives the tensor at `index`, counted from 0.
enum hcq_status hcq_checkpoint_tensor(const struct hcq_checkpoint *checkpoint,
                                      size_t index,
                                      struct hcq_tensor *tensor);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* HCQ_H */
