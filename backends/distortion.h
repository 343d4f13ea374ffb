// The distortions of distortion.py, inlined by both the C++ and the CUDA kernels.
//
// It follows formulas.h, and needs one more primitive: whole_part, of a Real that is not negative.

// distortion.WARP
struct Warp {
  int height, width, channels, pixel_stride, channel_stride;
  float half_turns, zoom, shift_down, shift_across, knot_shift, knots_per_pixel;
};

constexpr int kDistortionSource = -1;
constexpr unsigned kAffineDraws = 5;

// Where a pixel is read in the original's first channel: at `corner`, and `to_right` and
// `to_below` values further on, which have the shares `further` and `lower`.
struct Reading {
  Bits corner, to_right, to_below;
  Real further, lower;

  // value(places) fetches from one channel.
  template <class Fetch>
  FORMULA Real blend(const Fetch& value) const {
    const Real a = value(corner), b = value(corner + to_right);
    const Real c = value(corner + to_below), d = value(corner + to_below + to_right);
    const Real above = a + further * (b - a), below = c + further * (d - c);
    return above + lower * (below - above);
  }
};

// One image's distortion.
class Distortion {
 public:
  // `row` counts from the step's position.
  FORMULA Distortion(const Warp& warp, const Step& step, int row)
      : warp_(warp), key_(row_key(step, kDistortionSource, row)) {
    // sin_pi takes no more than a quarter turn, so these come from half the angle.
    const Real half = 0.5f * warp.half_turns * draw(0);
    const Real sine = sin_pi(half), cosine = sin_pi(0.5f - abs_of(half));
    sine_ = 2.f * sine * cosine, cosine_ = 1.f - 2.f * sine * sine;
    zoom_down_ = 1.f + warp.zoom * draw(1), zoom_across_ = 1.f + warp.zoom * draw(2);
    shift_down_ = warp.shift_down * draw(3), shift_across_ = warp.shift_across * draw(4);
  }

  // Whatever the line and the column, the four pixels lie inside the image.
  FORMULA Reading of_pixel(Real line, Real column) const {
    const float last_line = float(warp_.height - 1), last_column = float(warp_.width - 1);
    const Real y = line - 0.5f * last_line, x = column - 0.5f * last_column;
    Real down = zoom_down_ * (cosine_ * y + sine_ * x) + (0.5f * last_line + shift_down_);
    Real across = zoom_across_ * (cosine_ * x - sine_ * y) + (0.5f * last_column + shift_across_);
    if (warp_.knot_shift != 0.f) add_elastic(line, column, down, across);
    down = within(down, last_line), across = within(across, last_column);
    const Bits top = whole_part(down), left = whole_part(across), none = {};
    const unsigned pixel = warp_.pixel_stride, whole_line = pixel * warp_.width;
    return {top * whole_line + left * pixel, across < last_column ? none + pixel : none,
            down < last_line ? none + whole_line : none, across - to_real(left),
            down - to_real(top)};
  }

 private:
  struct Spline {
    Bits cell;
    Real weights[3];
  };

  // From -1 to 1.
  FORMULA Real draw(unsigned number) const {
    return 2.f * uniform(Bits{} + mix(key_ + number * kGolden)) - 1.f;
  }

  static FORMULA Real within(Real place, float last) {
    return place > 0.f ? (place < last ? place : splat(last)) : splat(0.f);
  }

  FORMULA Spline spline_at(Real pixel) const {
    const Real place = pixel * warp_.knots_per_pixel;
    const Bits cell = whole_part(place);
    const Real part = place - to_real(cell), rest = 1.f - part, off = part - 0.5f;
    return {cell, {0.5f * rest * rest, 0.75f - off * off, 0.5f * part * part}};
  }

  // The two halves of a knot's bits move it down and across.
  FORMULA void add_elastic(Real line, Real column, Real& down, Real& across) const {
    const Spline tall = spline_at(line), wide = spline_at(column);
    const unsigned knots_across = warp_.width + 2;
    const Bits first = key_ + (kAffineDraws + tall.cell * knots_across + wide.cell) * kGolden;
    Real high = splat(0.f), low = splat(0.f);
    UNROLLED for (unsigned i = 0; i < 3; ++i) {
      UNROLLED for (unsigned j = 0; j < 3; ++j) {
        const Bits bits = mix(first + (i * knots_across + j) * kGolden);
        const Real weight = tall.weights[i] * wide.weights[j];
        high += weight * to_real(bits >> 16), low += weight * to_real(bits & 0xFFFFu);
      }
    }
    down += warp_.knot_shift * (high * (1.f / 32768.f) - 1.f);  // as the weights add up to 1
    across += warp_.knot_shift * (low * (1.f / 32768.f) - 1.f);
  }

  const Warp warp_;
  const unsigned key_;
  Real sine_, cosine_, zoom_down_, zoom_across_, shift_down_, shift_across_;
};
