kernel void greet(int value) {
  printf("%s: %d %hhu %.2f %ld\n", "items", (int)get_global_id(0), (uchar)200, value / 4.0f, -(1L << 40));
  printf("%v3hld|%v4hhx|%.1v2hlf|%v2hhd\n", (int3)(1, -2, value), (uchar4)(10, 11, 12, 255), (float2)(0.5f, value),
         (char2)(-1, value));
}

kernel void chatter(int lines) {
  for (int line = 0; line < lines; line++) printf("%v16ld\n", (long16)line);
}

kernel void stray(global int *out) {
  out[0] = 1;
  out[1L << 30] = 2;
}
