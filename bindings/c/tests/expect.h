// Checks for the tests. They compile as C and as C++.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                \
  do {                                                                   \
    if (!(condition)) {                                                  \
      fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                           \
    }                                                                    \
  } while (0)

#define OK(call) EXPECT((call) == HCQ_OK || (fprintf(stderr, "%s\n", hcq_last_error()), 0))

#define FAILS(status, words, call) \
  EXPECT(((call) == (status) && strstr(hcq_last_error(), words)) || (fprintf(stderr, "%s\n", hcq_last_error()), 0))

#define REFUSED(words, call) FAILS(HCQ_INVALID, words, call)
