// One worker's part of a tied softmax's step; tied.py has the equations. It takes the words whose
// rows it owns, for all of the bunch.
//
// A row's delta is factor * exponentials - weight * one-hot. It is never formed: the factor goes
// into the narrow operand of each product, and the one-hot part is a row of each gradient.

class alignas(128) TiedOwner {
 public:
  TiedOwner(Arena& arena, const Plan& plan, TableOwner& table, size_t bias_at)
      : table_(table),
        strata_(plan.stack.strata),
        width_(plan.stack.table.width),
        bias_at_(bias_at),
        parameter_count_(bias_at + plan.stack.table.ids),
        normalizer_(arena, plan.bunch_size, width_),
        partial_(arena, plan.bunch_size, width_),
        scaled_(arena, plan.bunch_size, width_),
        group_(arena, kGroup, width_),
        gradients_(arena, kGroup, width_),
        bias_sums_(arena, 1, kGroup),
        bias_(arena, 1, table.count(), slots_of(plan.rule)),
        bias_gradient_(arena, 1, table.count()),
        factors_(arena.floats(plan.bunch_size)),
        is_target_(table.count()) {
    const int drawn = int(strata_.size()) - 1 + plan.bunch_size;
    const int most = strata_.empty() ? table.count() : std::min(table.count(), drawn);
    powers_ = Panels(arena, plan.bunch_size, round_up(most, kGroup));
    ids_.reserve(most), biases_.reserve(most), targets_.reserve(plan.bunch_size);
  }

  // Copies its biases and their state from the flat buffers, or back.
  void exchange(const Stretch& stretch, int slots, bool inward) const {
    for (int slot = -1; slot < slots; ++slot) {
      const Panels& panels = slot < 0 ? bias_.values : bias_.state[slot];
      float* flat =
          (slot < 0 ? stretch.parameters : stretch.state + slot * parameter_count_) + bias_at_;
      for (int own = 0; own < table_.count(); ++own)
        if (inward) *panels.at(0, own) = flat[table_.id_of(own)];
        else flat[table_.id_of(own)] = *panels.at(0, own);
    }
  }

  // h is the (rows, width) projection, and `first` the bunch's place in the stretch.
  template <int Rule>
  void forward(const Stretch& stretch, int now, int64_t first, const Panels& h) {
    const Step& step = static_cast<const Step*>(stretch.steps)[now];
    choose_words(stretch, step, first);
    if (!strata_.empty()) table_.bring_up<Rule>(stretch, ids_, now);
    normalizer_.run<true>(h, step.rows, words(stretch), powers_);
  }

  // Once all have gone forward. It writes the losses of its own targets, and updates its biases
  // and those of its rows that get no other gradient.
  template <int Rule>
  void backward(const Stretch& stretch, int now, int64_t first, const Panels& h,
                const std::vector<TiedOwner>& all) {
    const Step& step = static_cast<const Step*>(stretch.steps)[now];
    const auto weight = [&](int row) {
      return stretch.weights ? stretch.weights[stretch.order[first + row]] : 1.f;
    };
    for (int row = 0; row < step.rows; ++row) {
      const auto [shift, total] = total_of(all, row);
      factors_[row] = weight(row) * exp_of(splat(normalizer_.shifts[row] - shift))[0] / total;
      for (int k = 0; k < width_; k += kLanes) {
        store(scaled_.at(row, k), factors_[row] * load(h.at(row, k)));
        store(partial_.at(row, k), Real{});
      }
    }
    table_.expect_lookups();
    for (const auto& [row, own] : targets_) {
      float* gradient = table_.gradient_of(own);
      for (int k = 0; k < width_; k += kLanes)
        store(gradient + k, load(gradient + k) - weight(row) * load(h.at(row, k)));
      *bias_gradient_.at(0, own) -= weight(row);
    }

    const Words words = this->words(stretch);
    for (int word = 0; word < words.count; word += kGroup)
      take_group<Rule>(stretch, now, words, word);

    for (int row = 0; row < step.rows; ++row)
      for (int k = 0; k < width_; k += kLanes)
        store(partial_.at(row, k), factors_[row] * load(partial_.at(row, k)));
    for (const auto& [row, own] : targets_) {  // whose rows have not been updated yet
      const float* target = stretch.parameters + size_t(table_.id_of(own)) * width_;
      Real products = {};
      for (int k = 0; k < width_; k += kLanes) {
        const Real values = load_up_to(target + k, width_ - k);
        products += values * load(h.at(row, k));
        store(partial_.at(row, k), load(partial_.at(row, k)) - weight(row) * values);
      }
      const auto [shift, total] = total_of(all, row);
      const float logit = lane_sum(products) + *bias_.values.at(0, own);
      stretch.losses[first + row] = weight(row) * (shift - logit + log_of(splat(total))[0]);
    }
    const Step bias_step = without_decay(step);
    for (int own = 0; own < table_.count(); own += kLanes) {
      bias_.apply<Rule>(bias_step, bias_.offset(0, own), load(bias_gradient_.at(0, own)));
      store(bias_gradient_.at(0, own), Real{});
    }
  }

  // Once all have gone backward: h[rows] <- the loss's gradient by it.
  static void collect(const std::vector<TiedOwner>& all, Range rows, const Panels& h) {
    for (int row = rows.begin; row < rows.end; ++row)
      for (int k = 0; k < all[0].width_; k += kLanes) {
        Real sum = {};
        for (const TiedOwner& owner : all) sum += load(owner.partial_.at(row, k));
        store(h.at(row, k), sum);
      }
  }

 private:
  static constexpr int kChunk = 48;  // rows, whose exponentials serve both products from the cache

  Words words(const Stretch& stretch) const {
    return {stretch.parameters, width_, ids_.data(), biases_.data(), int(ids_.size())};
  }

  // A row's sum of exp(logit - shift) over everyone's words, as (shift, sum).
  static std::pair<float, float> total_of(const std::vector<TiedOwner>& all, int row) {
    float shift = all[0].normalizer_.shifts[row], total = 0.f;
    for (const TiedOwner& owner : all) shift = std::max(shift, owner.normalizer_.shifts[row]);
    for (const TiedOwner& owner : all)
      total +=
          owner.normalizer_.totals[row] * exp_of(splat(owner.normalizer_.shifts[row] - shift))[0];
    return {shift, total};
  }

  void choose_words(const Stretch& stretch, const Step& step, int64_t first) {
    ids_.clear(), biases_.clear(), targets_.clear();
    const auto add = [&](int own, float log_count) {
      ids_.push_back(table_.id_of(own)), biases_.push_back(*bias_.values.at(0, own) + log_count);
    };
    for (int row = 0; row < step.rows; ++row)
      if (const int id = stretch.labels[stretch.order[first + row]]; table_.owns(id))
        targets_.push_back({row, table_.own_of(id)});
    if (strata_.empty()) {
      for (int own = 0; own < table_.count(); ++own) add(own, 0.f);
      return;
    }
    for (const auto& [row, own] : targets_)
      if (!std::exchange(is_target_[own], 1)) add(own, 0.f);
    const unsigned key = row_key(step, 0, 0);
    for (size_t stratum = 0; stratum + 1 < strata_.size(); ++stratum) {
      const int size = strata_[stratum + 1] - strata_[stratum];
      const int id = strata_[stratum] + drawn_word(key, unsigned(stratum), unsigned(size));
      if (table_.owns(id) && !is_target_[table_.own_of(id)])
        add(table_.own_of(id), log_of(splat(float(size)))[0]);
    }
    for (const auto& [row, own] : targets_) is_target_[own] = 0;
  }

  // partial += powers @ group, gradients = powers' @ scaled, and bias_sums = powers' @ factors
  template <int Rule>
  void take_group(const Stretch& stretch, int now, const Words& words, int first) {
    const int rows = static_cast<const Step*>(stretch.steps)[now].rows;
    words.pack_group(first, group_);
    for (int top = 0; top < rows; top += kChunk) {
      const int round = top / kChunk, rounds = pieces(rows, kChunk);
      const Range chunk = {top, std::min(rows, top + kChunk)};
      words.fetch_group(first + kGroup, round, rounds, [&](int word) INLINED {
        table_.prefetch<Rule, 2>(stretch, table_.own_of(ids_[word]));
      });
      each_strip<kTileVectors>({0, width_}, [&](int k, auto vectors) {
        pull_rows<vectors>(chunk, first, k);
        pull_words<vectors>(chunk, first, k);
      });
      each_strip<kTileVectors>({0, kGroup}, [&](int j, auto vectors) {
        Tile<1, vectors> tile(top ? bias_sums_.at(0, j) : nullptr);
        tile.template add<0, 1>(factors_ + top, powers_.at(top, first + j), chunk.size());
        tile.write(bias_sums_.at(0, j));
      });
    }
    for (int i = 0; i < std::min(kGroup, words.count - first); ++i) {
      const int own = table_.own_of(ids_[first + i]);
      table_.give<Rule>(stretch, now, own, gradients_, i);
      *bias_gradient_.at(0, own) += *bias_sums_.at(0, i);
    }
  }

  template <int Vectors>
  void pull_rows(Range chunk, int first, int k) const {
    const Panels powers = powers_, group = group_, partial = partial_;
    each_tile(chunk, [&](int row, auto count) INLINED {
      Tile<count, Vectors> tile;
      tile.read(partial.at(row, k));
      for (int j = 0; j < kGroup; j += kPanel)
        tile.template add<kPanel, 1>(powers.at(row, first + j), group.at(j, k), kPanel);
      tile.write(partial.at(row, k));
    });
  }

  template <int Vectors>
  void pull_words(Range chunk, int first, int k) const {
    const Panels powers = powers_, scaled = scaled_, gradients = gradients_;
    for (int j = 0; j < kGroup; j += kPanel) {
      const float* ahead = powers.at(chunk.end, first + j);  // the next chunk's, or next group's
      each_tile({j, j + kPanel}, [&](int word, auto count) INLINED {
        if (k == 0)
          for (int line = 0; line < count * kChunk / kLine; ++line, ahead += kLine)
            __builtin_prefetch(ahead, 0, 2);
        Tile<count, Vectors> tile;
        if (chunk.begin) tile.read(gradients.at(word, k));
        tile.template add<1, kPanel>(powers.at(chunk.begin, first + word),
                                     scaled.at(chunk.begin, k), chunk.size());
        tile.write(gradients.at(word, k));
      });
    }
  }

  TableOwner& table_;
  const std::vector<int> strata_;
  const int width_;
  const size_t bias_at_, parameter_count_;
  const Normalizer normalizer_;
  Panels powers_;                   // (bunch, words): exp(logit - shift)
  const Panels partial_, scaled_;   // (bunch, width): its share of h's gradient, and factor * h
  const Panels group_, gradients_;  // (kGroup, width)
  const Panels bias_sums_;          // (1, kGroup)
  const Trainable bias_;            // this and the next have a column for each own id
  const Panels bias_gradient_;
  float* const factors_;  // (bunch,)
  std::vector<char> is_target_;
  std::vector<int> ids_;  // the step's words
  std::vector<float> biases_;
  std::vector<std::pair<int, int>> targets_;  // (row, own id)
};
