// transfers.h, for AMD.

#define KERNEL kernel __attribute__((reqd_work_group_size(256, 1, 1)))
#define FUNCTION static
#define MEMORY global
#define work_item() (__builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x())
// The payload is read where it lies among the arguments. Indexing it by name would copy it to scratch.
#define words_of(payload) ((constant u32 *)__builtin_amdgcn_kernarg_segment_ptr() + 3)

#include "transfers.h"
