kernel void store(global double *out, float single, double wide, long large, char small) {
  out[0] = single;
  out[1] = wide;
  out[2] = large;
  out[3] = small;
}
