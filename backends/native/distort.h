// Backend.distort. Each thread takes a share of the images, and the lanes are pixels in a row.

FORMULA Real gathered(const float* values, Bits places) {
  Real result = {};
  UNROLLED for (int lane = 0; lane < kLanes; ++lane)
    result[lane] = values[places[lane]];
  return result;
}

void distort_image(const Warp& warp, const Distortion& distortion, const float* image, float* out) {
  for (int line = 0; line < warp.height; ++line)
    for (int column = 0; column < warp.width; column += kLanes) {
      const Reading reading =
          distortion.of_pixel(splat(float(line)), to_real(Bits(counting_from(column))));
      const int count = std::min(kLanes, warp.width - column);
      for (int channel = 0; channel < warp.channels; ++channel) {
        const int plane = channel * warp.channel_stride;
        const Real values =
            reading.blend([&](Bits places) INLINED { return gathered(image + plane, places); });
        float* const to = out + plane + (line * warp.width + column) * warp.pixel_stride;
        if (warp.pixel_stride == 1) store_up_to(to, values, count);
        else
          for (int lane = 0; lane < count; ++lane) to[lane * warp.pixel_stride] = values[lane];
      }
    }
}

void distort(const Distorting& job, int threads) {
  const Warp warp = *static_cast<const Warp*>(job.warp);
  const Step step = *static_cast<const Step*>(job.step);
  run_crew(threads, [&](int thread) {
    for (int64_t row = job.rows * thread / threads; row < job.rows * (thread + 1) / threads;
         ++row) {
      const int64_t example = job.order[row];
      distort_image(warp, Distortion(warp, step, int(row)), job.inputs.start(example),
                    job.out + example * job.inputs.width);
    }
  });
}
