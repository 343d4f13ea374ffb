// Small matrix products in shared memory, by all threads of a block.

constexpr int kWarps = kThreads / 32;

FORMULA constexpr int pieces(int count, int size) { return (count + size - 1) / size; }

FORMULA float4& quad_at(int at) { return *reinterpret_cast<float4*>(shared_memory + at); }

FORMULA float4 operator+(float4 a, float4 b) {
  return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

FORMULA void load_quad(float* to, int at) {
  const float4 quad = quad_at(at);
  to[0] = quad.x, to[1] = quad.y, to[2] = quad.z, to[3] = quad.w;
}

FORMULA void store_quad(int at, const float* from) {
  quad_at(at) = {from[0], from[1], from[2], from[3]};
}

// How far the inputs of a chunk with this parity lie from kLayer[0].inputs.
FORMULA int inputs_shift(int parity) {
  constexpr int kSize = kRows * kLayer[0].inputs.stride;
  return kInputBuffers == 2 ? parity * kSize : 0;
}

// Calls visit(i) for each i below Count, spread over the block's threads.
template <int Count, class Visit>
FORMULA void each_item(Visit visit) {
#pragma unroll 4
  for (int round = 0; round < pieces(Count, kThreads); ++round) {
    const int item = round * kThreads + threadIdx.x;
    if (Count % kThreads == 0 || item < Count) visit(item);
  }
}

// The same over its warps.
template <int Count, class Visit>
FORMULA void each_task(Visit visit) {
#pragma unroll 1
  for (int round = 0; round < pieces(Count, kWarps); ++round) {
    const unsigned task = round * kWarps + warp_number();
    if (Count % kWarps == 0 || task < Count) visit(task);
  }
}

// Adds term(First) to term(Last - 1) as a binary tree.
template <int First, int Last, class Term>
FORMULA auto add_tree(Term term) {
  constexpr int kMiddle = (First + Last) / 2;
  if constexpr (Last - First == 1) return term(First);
  else return add_tree<First, kMiddle>(term) + add_tree<kMiddle, Last>(term);
}

// Adds `sums` across the lanes that differ in the bits from Lowest up to Distance, and calls
// keep(index, total) once for each. At every stage a lane hands over half of what it has left, so
// that Count values take about Count shuffles.
template <int Count, int Distance, int Lowest, class Keep>
FORMULA void add_across_lanes(float* sums, int first, bool keeps, Keep keep) {
  if constexpr (Distance < Lowest) {
    if (keeps) UNROLLED
      for (int i = 0; i < Count; ++i) keep(first + i, sums[i]);
  } else if constexpr (Count == 1) {
    sums[0] += __shfl_xor_sync(kWholeWarp, sums[0], Distance);
    add_across_lanes<1, Distance / 2, Lowest>(sums, first, keeps && !(threadIdx.x & Distance),
                                              keep);
  } else {
    const bool upper = threadIdx.x & Distance;
    UNROLLED for (int i = 0; i < Count / 2; ++i) {
      const float low = sums[i], high = sums[i + Count / 2];
      sums[i] = (upper ? high : low) + __shfl_xor_sync(kWholeWarp, upper ? low : high, Distance);
    }
    add_across_lanes<Count / 2, Distance / 2, Lowest>(sums, first + upper * (Count / 2), keeps,
                                                      keep);
  }
}

// Layer L's product for a chunk of rows: inputs @ W, or Backward, deltas @ W'. It calls
// keep(part, row, column, value) for each of the tiling's warp_parts partial sums.
template <int L, bool Backward, class Keep>
FORMULA void multiply(int parity, Keep keep) {
  constexpr LayerLayout layer = kLayer[L];
  constexpr Tiling tiling = Backward ? layer.backward : layer.forward;
  constexpr Matrix a = Backward ? layer.deltas : layer.inputs;
  constexpr int kLeftStride = a.stride, kWeights = layer.weights.at, kStride = layer.weights.stride;
  constexpr int kQuads = (Backward ? layer.width : layer.depth) / 4;
  constexpr int kColumns = Backward ? layer.depth : layer.width;
  constexpr int kTileRows = tiling.tile_rows, kTileColumns = tiling.tile_columns;
  constexpr int kDown = kRows / kTileRows, kAcross = pieces(kColumns, kTileColumns);
  constexpr int kLaneParts = tiling.lane_parts, kTilesPerWarp = 32 / kLaneParts;
  constexpr int kParts = kLaneParts * tiling.warp_parts;
  constexpr int kGroups = pieces(kDown * kAcross, kTilesPerWarp);
  constexpr int kPair = kDown > 1 ? 2 : 1;
  constexpr int kTiles = kDown * kAcross;

  const int left_at = a.at + (L == 0 ? inputs_shift(parity) : 0);
  const unsigned lane = threadIdx.x % 32;
  each_task<kGroups * tiling.warp_parts>([&](unsigned task) {
    // A quad load takes half the time when neighbouring lanes share it, so the lowest bit of the
    // tile's number picks the row and the next ones the column.
    const unsigned wanted = task % kGroups * kTilesPerWarp + lane % kTilesPerWarp;
    const bool is_real = kTiles % kTilesPerWarp == 0 || wanted < kTiles;
    const unsigned tile = is_real ? wanted : kTiles - 1;
    const int down = tile % kPair + tile / (kPair * kAcross) * kPair,
              across = tile / kPair % kAcross;
    const int warp_part = task / kGroups;
    int part = warp_part * kLaneParts + lane / kTilesPerWarp;
    // Rows are an odd number of quads apart; parts 4, 2, 6, ... quads apart then miss their banks.
    if (kParts % 8 == 0 && !Backward) part = (part & ~5) | (part & 1) << 2 | (part & 4) >> 2;

    const auto row_of = [&](int r) { return down + r * kDown; };
    const auto column_of = [&](int c) {
      return Backward ? (across + c / 4 * kAcross) * 4 + c % 4 : across + c * kAcross;
    };
    constexpr bool kOverhangs = kColumns % kTileColumns != 0;

    float sums[kTileRows * kTileColumns] = {};
    const auto add_round = [&](int round) {
      const int k = 4 * (round * kParts + part);
      float left[kTileRows][4];
      UNROLLED for (int r = 0; r < kTileRows; ++r)
        load_quad(left[r], left_at + row_of(r) * kLeftStride + k);
      UNROLLED for (int c = 0; c < kTileColumns; ++c) {
        float right[4];
        if constexpr (Backward) {  // one step of the depth, for four columns
          const int column =
              kOverhangs ? min(column_of(c / 4 * 4), kColumns - 4) : column_of(c / 4 * 4);
          load_quad(right, kWeights + (k + c % 4) * kStride + column);
          UNROLLED for (int r = 0; r < kTileRows; ++r) UNROLLED
            for (int i = 0; i < 4; ++i)
              sums[r * kTileColumns + c / 4 * 4 + i] += left[r][c % 4] * right[i];
        } else {  // four steps of the depth, for one column
          const int column = kOverhangs ? min(column_of(c), kColumns - 1) : column_of(c);
          load_quad(right, kWeights + column * kStride + k);
          UNROLLED for (int i = 0; i < 4; ++i) UNROLLED
            for (int r = 0; r < kTileRows; ++r) sums[r * kTileColumns + c] += left[r][i] * right[i];
        }
      }
    };
    constexpr int kUnroll = kTileRows * kTileColumns >= 32   ? 2
                            : kTileRows * kTileColumns >= 16 ? 3
                                                             : 6;
#pragma unroll kUnroll
    for (int round = 0; round < kQuads / kParts; ++round) add_round(round);
    if (part < kQuads % kParts) add_round(kQuads / kParts);

    add_across_lanes<kTileRows * kTileColumns, 16, kTilesPerWarp>(
        sums, 0, is_real, [&](unsigned index, float total) {
          const int column = column_of(index % kTileColumns);
          if (!kOverhangs || column < kColumns)
            keep(warp_part, row_of(index / kTileColumns), column, total);
        });
  });
}

// A product whose result stays in the block. `finish(row, column, value)` gets each whole value.
template <int L, bool Backward, class Finish>
FORMULA void multiply_locally(int parity, Finish finish) {
  constexpr LayerLayout layer = kLayer[L];
  constexpr Tiling tiling = Backward ? layer.backward : layer.forward;
  constexpr int kParts = tiling.warp_parts;
  constexpr int kColumns = Backward ? layer.depth : layer.width, kCells = kRows * kColumns;
  if constexpr (kParts == 1 && tiling.tile_rows * tiling.tile_columns <= 4 * tiling.lane_parts) {
    multiply<L, Backward>(
        parity, [&](int, int row, int column, float value) { finish(row, column, value); });
  } else {  // through the scratch, to add the parts and spread the finishing over all threads
    float* partial = shared_memory + kScratch;
    multiply<L, Backward>(parity, [&](int part, int row, int column, float value) {
      partial[part * kCells + row * kColumns + column] = value;
    });
    __syncthreads();
    each_item<kCells>([&](unsigned cell) {
      finish(cell / kColumns, cell % kColumns,
             add_tree<0, kParts>([&](int part) { return partial[part * kCells + cell]; }));
    });
  }
}
