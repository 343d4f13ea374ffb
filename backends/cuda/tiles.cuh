// Matrix products that are too small for cuBLAS to do well: a block takes one tile of a @ b.
//
// A product this small is bound by latency. So a block fetches a deep chunk of both operands at
// once, and its threads form slices, which take turns along the depth. Their sums meet in shared
// memory, in a fixed order. What follows the product, such as an activation, is done right there.

// (rows, depth) @ (depth, columns). A pitch is the distance between an operand's lines in memory.
struct Product {
  const float *a, *b;
  int a_pitch, b_pitch, rows, columns, depth;
};

// A chunk of an operand in shared memory, laid out as it is in global memory: `Size` lines that run
// along the depth if it `IsDeep`, and else `Depth` lines. Of the `Size`, a thread works on `Each`.
template <int Size, int Each, int Depth, bool IsDeep>
struct Chunk {
  static constexpr int kLines = IsDeep ? Size : Depth, kLength = IsDeep ? Depth : Size;
  static constexpr int kPitch = kLength + 4 * IsDeep, kFloats = kLines * kPitch;
  static constexpr int kPlaces = Size / Each;
  float* values;

  // Starts to copy (size, depth) values from `first` and `k` on. All beyond them are zeros.
  FORMULA void fetch(const float* matrix, int pitch, int first, int size, int k, int depth) const {
    const float* corner = matrix + (IsDeep ? Index(first) * pitch + k : Index(k) * pitch + first);
    const int lines = IsDeep ? size : depth, length = IsDeep ? depth : size;
    const bool is_aligned = (size_t(corner) / 4 | pitch) % 4 == 0;
    UNROLLED for (unsigned round = 0; round < kLines * kLength / 4; round += kThreads) {
      const unsigned quad = round + threadIdx.x;
      const int line = quad / (kLength / 4), at = quad % (kLength / 4) * 4;
      const int count = line < lines ? length - at : 0;
      float* to = values + line * kPitch + at;
      const float* from = corner + Index(line) * pitch + at;
      if (is_aligned && count >= 4) {
        start_copy<4>(to, from);
      } else if (count <= 0) {
        *reinterpret_cast<float4*>(to) = {};
      } else {
#pragma unroll 1
        for (int j = 0; j < 4; ++j)
          if (j < count) start_copy<1>(to + j, from + j);
          else to[j] = 0.f;
      }
    }
  }

  // A thread's i-th row or column. Neighbouring threads read from different banks.
  static FORMULA int own(int place, int i) {
    return IsDeep ? place + i * kPlaces : 4 * (place + i / 4 * kPlaces) + i % 4;
  }

  // out[i][j] <- the value of own(place, i) at depth k + j
  FORMULA void read(int place, int k, float (&out)[Each][4]) const {
    UNROLLED for (int i = 0; i < Each; ++i) {
      const int at =
          IsDeep ? own(place, i) * kPitch + k : (k + i % 4) * kPitch + own(place, i & ~3);
      const float4 quad = *reinterpret_cast<const float4*>(values + at);
      const float four[4] = {quad.x, quad.y, quad.z, quad.w};
      UNROLLED for (int j = 0; j < 4; ++j)
        (IsDeep ? out[i][j] : out[(i & ~3) + j][i % 4]) = four[j];
    }
  }

  // The next two add the operand up along the depth. It must not be deep.
  FORMULA float own_total() const {
    float total = 0.f;
    UNROLLED for (int at = 0; at < kFloats; at += kThreads)
      total += values[at + threadIdx.x];
    return total;
  }

  static FORMULA void write_totals(float total, float* out, int size) {
    shared_memory[threadIdx.x] = total;
    __syncthreads();
    if (int(threadIdx.x) < min(size, Size)) {
      UNROLLED for (int at = Size; at < kThreads; at += Size)
        total += shared_memory[at + threadIdx.x];
      out[threadIdx.x] = total;
    }
    __syncthreads();
  }
};

// Calls finish(row, column, value) for the tile of that number. `Tile` is one of tied.py's.
// `a_totals` and `b_totals`, unless null, get an operand's sums along the depth.
template <class Tile, bool AIsDeep, bool BIsDeep, class Finish>
FORMULA void multiply_tile(const Product& job, unsigned tile, Finish finish,
                           float* a_totals = nullptr, float* b_totals = nullptr) {
  using A = Chunk<Tile::kRows, Tile::kOwnRows, Tile::kDepth, AIsDeep>;
  using B = Chunk<Tile::kColumns, Tile::kOwnColumns, Tile::kDepth, BIsDeep>;
  constexpr int kCells = Tile::kRows * Tile::kColumns;
  constexpr unsigned kSliceThreads = A::kPlaces * B::kPlaces, kSlices = kThreads / kSliceThreads;
  const A a = {shared_memory};
  const B b = {shared_memory + A::kFloats};
  const unsigned across = (job.columns + Tile::kColumns - 1) / Tile::kColumns;
  const int top = tile / across * Tile::kRows, left = tile % across * Tile::kColumns;
  // Four neighbouring threads form a square, which lets shared memory serve their reads together.
  const unsigned slice = threadIdx.x / kSliceThreads, member = threadIdx.x % kSliceThreads;
  const int a_place = member % 2 + member / (2 * B::kPlaces) * 2, b_place = member / 2 % B::kPlaces;

  float sums[Tile::kOwnRows][Tile::kOwnColumns] = {}, a_total = 0.f, b_total = 0.f;
  for (int first = 0; first < job.depth; first += Tile::kDepth) {
    const int depth = job.depth - first < Tile::kDepth ? job.depth - first : Tile::kDepth;
    a.fetch(job.a, job.a_pitch, top, job.rows - top, first, depth);
    b.fetch(job.b, job.b_pitch, left, job.columns - left, first, depth);
    finish_copies();
    __syncthreads();
#pragma unroll 2
    for (int k = 4 * slice; k < depth; k += 4 * kSlices) {
      float x[Tile::kOwnRows][4], y[Tile::kOwnColumns][4];
      a.read(a_place, k, x), b.read(b_place, k, y);
      UNROLLED for (int d = 0; d < 4; ++d) UNROLLED
        for (int i = 0; i < Tile::kOwnRows; ++i) UNROLLED
          for (int j = 0; j < Tile::kOwnColumns; ++j) sums[i][j] += x[i][d] * y[j][d];
    }
    if (a_totals && left == 0) a_total += a.own_total();
    if (b_totals && top == 0) b_total += b.own_total();
    __syncthreads();
  }
  if (a_totals && left == 0) A::write_totals(a_total, a_totals + top, job.rows - top);
  if (b_totals && top == 0) B::write_totals(b_total, b_totals + left, job.columns - left);

  UNROLLED for (int i = 0; i < Tile::kOwnRows; ++i) UNROLLED
    for (int j = 0; j < Tile::kOwnColumns; ++j)
      shared_memory[slice * kCells + A::own(a_place, i) * Tile::kColumns + B::own(b_place, j)] =
          sums[i][j];
  __syncthreads();
  UNROLLED for (unsigned round = 0; round < kCells; round += kThreads) {
    const unsigned cell = round + threadIdx.x;
    const int row = top + cell / Tile::kColumns, column = left + cell % Tile::kColumns;
    float sum = shared_memory[cell];
    UNROLLED for (int other = 1; other < kSlices; ++other)
      sum += shared_memory[other * kCells + cell];
    if (row < job.rows && column < job.columns) finish(row, column, sum);
  }
}
