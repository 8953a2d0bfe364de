# The shape of a library whose GPU code has been moved to a .kpack archive.
.section .hip_fatbin,"a",@nobits
.zero 8192
.section .rocm_kpack_ref,"a",@progbits
.ascii "\x81\xb2kpack_search_paths\x91\xb1../.kpack/k.kpack"
