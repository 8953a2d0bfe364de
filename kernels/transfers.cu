// transfers.h, for NVIDIA.

#define KERNEL extern "C" __attribute__((global))
#define FUNCTION static __attribute__((device))
#define MEMORY
#define work_item() (u32)(__nvvm_read_ptx_sreg_ctaid_x() * 256 + __nvvm_read_ptx_sreg_tid_x())
#define words_of(payload) payload.words

#include "transfers.h"
