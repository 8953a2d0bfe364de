// Kernels that never end on the virtual GPU.

kernel void image(void) { __asm__ volatile("image_load v0, v0, s[0:7] dmask:1 dim:SQ_RSRC_IMG_1D"); }

kernel void halt(void) { __asm__ volatile("s_sethalt 1"); }

kernel void stray(void) { *(global volatile int *)4096 = 1; }
