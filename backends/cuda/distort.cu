// Backend.distort. A warp takes an image, and its lanes take the pixels in turns.

extern "C" __global__ void distort(const Warp* shape, const float* base, const long long* offsets,
                                   long long stride, const int* order, float* out, const Step* step,
                                   int rows) {
  const Warp warp = *shape;
  const int pixels = warp.height * warp.width, teams = blockDim.x / 32;
  const long long row = (long long)blockIdx.x * teams + threadIdx.x / 32;
  if (row >= rows) return;
  const long long example = order[row];
  const float* const image = base + (offsets ? offsets[example] : example * stride);
  float* const result = out + example * pixels * warp.channels;
  const Distortion distortion(warp, *step, int(row));
  for (int pixel = threadIdx.x % 32; pixel < pixels; pixel += 32) {
    const Reading reading =
        distortion.of_pixel(float(pixel / warp.width), float(pixel % warp.width));
    for (int channel = 0; channel < warp.channels; ++channel) {
      const int plane = channel * warp.channel_stride;
      result[plane + pixel * warp.pixel_stride] =
          reading.blend([&](Bits place) { return image[plane + place]; });
    }
  }
}
