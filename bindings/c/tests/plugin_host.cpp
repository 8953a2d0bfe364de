// Loads the library as a plugin, uses it and unloads it. Then it does what would reach any code that
// was left dangling: it takes a SIGBUS, forks, and lets hcq's threads run.
// Usage: plugin_host LIBRARY [decline]

#include <dlfcn.h>
#include <hcq.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

#define FIND(name) auto name = reinterpret_cast<decltype(::name) *>(dlsym(library, #name))

static volatile sig_atomic_t bus_errors;

static void on_bus_error(int) { bus_errors = bus_errors + 1; }

int main(int argc, char **argv) {
  bool declines = argc > 2;
  signal(SIGBUS, on_bus_error);
  void *library = dlopen(argv[1], RTLD_NOW);
  EXPECT(library != nullptr);
  FIND(hcq_decline_sigbus_handler);
  FIND(hcq_last_error);
  FIND(hcq_open);
  FIND(hcq_queue_create);
  FIND(hcq_release);

  hcq_device *gpu;
  hcq_queue *queue;
  if (declines) OK(hcq_decline_sigbus_handler());
  OK(hcq_open("sim:0", &gpu));
  OK(hcq_queue_create(gpu, HCQ_ENGINE_COPY, nullptr, &queue));
  struct sigaction action;
  sigaction(SIGBUS, nullptr, &action);
  EXPECT((action.sa_handler == on_bus_error) == declines);
  hcq_release(queue);
  hcq_release(gpu);
  EXPECT(dlclose(library) == 0);

  raise(SIGBUS);
  EXPECT(bus_errors == 1);
  int status;
  pid_t child = fork();
  if (child == 0) _exit(0);
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  usleep(100000);
  puts("passed");
}
