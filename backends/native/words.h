// The softmax over an embedding's rows: logit = h . table[word] + bias[word], a group at a time.

constexpr int kGroup = 64;  // words. Their rows stay in the first cache while a bunch goes by

// Some rows of the table, and a bias for each.
struct Words {
  const float* table;
  int width;
  const int* ids;
  const float* biases;
  int count;

  const float* row(int word) const { return table + size_t(ids[word]) * width; }

  // Copies the group that starts at `first` into (kGroup, width) panels, and fills up with zeros.
  void pack_group(int first, const Panels& out) const {
    for (int i = 0; i < kGroup; ++i)
      for (int k = 0; k < width; k += kLanes)
        store(out.at(i, k), first + i < count ? load_up_to(row(first + i) + k, width - k) : Real{});
  }

  // Asks for the part of a group that falls to one of several rounds.
  template <class Fetch>
  FORMULA void fetch_group(int first, int round, int rounds, Fetch fetch) const {
    const int end = std::min(count, first + kGroup * (round + 1) / rounds);
    for (int word = first + kGroup * round / rounds; word < end; ++word) fetch(word);
  }
};

// Finds each row's sum of exp(logit - shift) over some words.
//
// The usual shift is the row's largest logit, which would take a pass of its own. But a net's
// logits seldom leave the range in which exp needs none, and only then is the pass repeated.
class Normalizer {
 public:
  Normalizer(Arena& arena, int rows, int width)
      : shifts(arena.floats(rows)),
        totals(arena.floats(rows)),
        group_(arena, kGroup, width),
        turned_(arena, round_up(width, kLanes), kGroup),
        bias_(arena, 1, kGroup),
        logits_(arena, kRows, kGroup),
        lanes_(reinterpret_cast<Lanes*>(arena.floats(size_t(rows) * 3 * kLanes))) {}

  // To train, it leaves the (rows, words) exponentials in `kept`. Otherwise it finds `likeliest`.
  template <bool Trains>
  void run(const Panels& h, int rows, const Words& words, const Panels& kept = {}) const {
    std::fill_n(shifts, rows, 0.f);
    pass<Trains>(h, rows, words, kept);
    bool is_in_range = true;
    for (int row = 0; row < rows; ++row) is_in_range &= peak(row) < kRange && peak(row) > -kRange;
    if (!is_in_range) {
      for (int row = 0; row < rows; ++row) shifts[row] = peak(row);
      pass<Trains>(h, rows, words, kept);
    }
    for (int row = 0; row < rows; ++row) totals[row] = lane_sum(lanes_[row].total);
  }

  // The first of the words with the largest logit.
  int likeliest(int row) const {
    const Lanes& lanes = lanes_[row];
    return int(-lane_max(lanes.peak < peak(row) ? splat(kNever) : -lanes.word));
  }

  float *const shifts, *const totals;  // (rows,)

 private:
  static constexpr int kRows = 2 * kTileRows;
  static constexpr float kRange = 30.f, kNever = -1e30f;

  struct Lanes {
    Real total, peak, word;
  };

  float peak(int row) const { return lane_max(lanes_[row].peak); }

  template <bool Trains>
  void pass(const Panels& h, int rows, const Words& words, const Panels& kept) const {
    for (int row = 0; row < rows; ++row) lanes_[row] = {Real{}, splat(kNever), Real{}};
    for (int first = 0; first < words.count; first += kGroup) {
      turn(words, first);
      for (int top = 0; top < rows; top += kRows) {
        words.fetch_group(first + kGroup, top / kRows, pieces(rows, kRows), [&](int word) INLINED {
          for (int k = 0; k < words.width; k += kLine)
            __builtin_prefetch(words.row(word) + k, 0, 2);
        });
        Panels block = h;
        block.data = h.at(top, 0);
        const int count = std::min(kRows, rows - top);
        dense_forward(block, {0, count}, words.width, turned_, bias_, {0, kGroup}, logits_, {});
        add_up<Trains>(top, count, first, kept);
      }
    }
  }

  void turn(const Words& words, int first) const {
    words.pack_group(first, group_);
    for (int i = 0; i < kGroup; i += kLanes)
      for (int k = 0; k < words.width; k += kLanes)
        copy_transposed(group_.at(i, k), turned_.at(k, i));
    for (int i = 0; i < kGroup; ++i)
      *bias_.at(0, i) = first + i < words.count ? words.biases[first + i] : 2 * kNever;
  }

  template <bool Trains>
  FORMULA void add_up(int top, int count, int first, const Panels kept) const {
    const Panels logits = logits_;
    for (int row = top; row < top + count; ++row) {
      Lanes lanes = lanes_[row];
      const Real shift = splat(shifts[row]);
      UNROLLED for (int j = 0; j < kGroup; j += kLanes) {
        const Real z = load(logits.at(row - top, j)), power = exp_of(z - shift);
        if (Trains) {
          __builtin_prefetch(kept.at(row + 2 * kRows, first + j), 1, 2);
          store(kept.at(row, first + j), power);
        } else {
          lanes.word = z > lanes.peak ? to_real(Bits(counting_from(first + j))) : lanes.word;
        }
        lanes.total += power;
        lanes.peak = z > lanes.peak ? z : lanes.peak;
      }
      lanes_[row] = lanes;
    }
  }

  const Panels group_, turned_, bias_, logits_;
  Lanes* const lanes_;  // for each row
};

inline void normalize(const Normalization& job, int threads) {
  constexpr int kRows = 240;  // enough to pay for turning each group
  std::vector<int> ids(job.words);
  std::iota(ids.begin(), ids.end(), 0);
  const Words words = {job.table, job.width, ids.data(), job.bias, job.words};
  Arena arena(/*huge_pages=*/false);
  std::vector<std::pair<Panels, Normalizer>> buffers;
  for (int thread = 0; thread < threads; ++thread)
    buffers.push_back({Panels(arena, kRows, job.width), Normalizer(arena, kRows, job.width)});
  std::atomic<int64_t> next{0};
  run_crew(threads, [&](int thread) {
    const auto& [h, normalizer] = buffers[thread];
    for (int64_t first; (first = next.fetch_add(kRows)) < job.rows;) {
      const int rows = int(std::min<int64_t>(kRows, job.rows - first));
      pack(job.features + first * job.width, job.width, {0, rows}, {0, job.width}, h);
      normalizer.template run<false>(h, rows, words);
      for (int row = 0; row < rows; ++row) {
        job.log_totals[first + row] =
            normalizer.shifts[row] + log_of(splat(normalizer.totals[row]))[0];
        job.likeliest[first + row] = normalizer.likeliest(row);
      }
    }
  });
}
