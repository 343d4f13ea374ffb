// The event-driven simulation on a CPU. Each thread owns a range of neurons, with their columns of
// the ring. It lists their spikes, meets the others, and delivers everybody's spikes to its own
// neurons, so nothing is written by two threads. Compile it without contracting a * b + c.
#pragma once

#include <cstring>
#include <memory>

#include "../native/crew.h"
#include "job.h"

namespace april::spiking {

class Simulation {
 public:
  Simulation(const Job& job, int threads) : job_(job), barrier_(threads), parts_(threads) {
    const long long words = job.neurons / kWord;
    for (int member = 0; member < threads; ++member) {
      Part& part = parts_[member];
      part.begin = int(words * member / threads) * kWord;
      part.end = int(words * (member + 1) / threads) * kWord;
      for (Outbox& outbox : part.outboxes)
        outbox.spikes.reset(new Spike[size_t(kRound) * (part.end - part.begin)]);
      for (int neuron = part.begin; neuron < part.end; ++neuron) {
        if (const int period = job.period[neuron])
          part.driven.push_back({neuron, int((period - job.start % period) % period)});
        if (job.column && job.column[neuron] >= 0) part.watched.push_back(neuron);
      }
    }
  }

  // Returns the number of steps taken.
  int run() {
    int taken = 0;
    run_crew(int(parts_.size()), [&](int member) {
      const int steps = work(member);
      if (member == 0) taken = steps;
    });
    return taken;
  }

 private:
  using Clock = std::chrono::steady_clock;
  typedef double Pair __attribute__((vector_size(16), aligned(8), may_alias));
  typedef long long PairOfBits __attribute__((vector_size(16)));

  struct Spike {
    int neuron, slot;
  };
  struct Addition {
    unsigned* sum;
    unsigned weight;
  };
  struct Driven {
    int neuron, wait;  // steps until its next input
  };
  struct alignas(128) Outbox {
    std::unique_ptr<Spike[]> spikes;
    size_t count = 0;
    bool is_late = false;  // in the first thread's: all stop after this round
  };
  struct Part {
    int begin, end;
    std::vector<Driven> driven;
    std::vector<int> watched;
    Outbox outboxes[2];  // one is filled while slower threads still read the other
  };

  int work(int member) {
    Part& part = parts_[member];
    const auto deadline = Clock::now() + std::chrono::duration<double>(job_.seconds);
    int steps = job_.steps;
    for (int round = 0, turn = 0;; round += kRound, turn ^= 1) {
      Outbox& outbox = part.outboxes[turn];
      outbox.count = 0;
      for (int step = round; step < round + kRound; ++step) {
        if (step > 0 && step <= steps) integrate(part, step - 1);
        if (step >= steps) continue;
        drive(part, step);
        fire(part, step, outbox);
      }
      if (round >= steps) return steps;
      if (member == 0) outbox.is_late = Clock::now() >= deadline;
      barrier_.wait(member);
      for (const Part& sender : parts_) deliver(sender.outboxes[turn], part);
      if (parts_[0].outboxes[turn].is_late) steps = std::min(steps, round + kRound);
    }
  }

  int slot_of(int step) const { return int((job_.start + step) % job_.slots); }

  bool is_resting(int neuron, int step) const {
    return job_.wakes && job_.start + step < job_.wakes[neuron];
  }

  void drive(Part& part, int step) {
    for (auto& [neuron, wait] : part.driven) {
      if (wait-- > 0) continue;
      wait = job_.period[neuron] - 1;
      if (!is_resting(neuron, step)) job_.potential[neuron] += job_.value[neuron];
    }
  }

  unsigned at_threshold(int first_neuron) const {
    const Pair* potential = reinterpret_cast<const Pair*>(job_.potential + first_neuron);
    const Pair* threshold = reinterpret_cast<const Pair*>(job_.threshold + first_neuron);
    PairOfBits bits = {0, 0};
#pragma GCC unroll 16
    for (int pair = 0; pair < kWord / 2; ++pair)
      bits |= PairOfBits(potential[pair] >= threshold[pair]) &
              PairOfBits{1LL << 2 * pair, 2LL << 2 * pair};
    return unsigned(bits[0] | bits[1]);
  }

  void fire(const Part& part, int step, Outbox& outbox) {
    const int slot = slot_of(step);
    const size_t row = size_t(step) * (job_.neurons / kWord);
    Spike* next = outbox.spikes.get() + outbox.count;
    for (int base = part.begin; base < part.end; base += kWord) {
      unsigned fired = at_threshold(base);
      if (job_.wakes)
        for (unsigned rest = fired; rest; rest &= rest - 1)
          if (is_resting(base + __builtin_ctz(rest), step)) fired ^= rest & -rest;
      if (job_.given) fired |= job_.given[row + base / kWord];
      if (job_.raster) job_.raster[row + base / kWord] = fired;
      for (; fired; fired &= fired - 1) {
        const int neuron = base + __builtin_ctz(fired);
        job_.potential[neuron] = 0;
        ++job_.counts[neuron];
        if (job_.wakes) job_.wakes[neuron] = job_.start + step + 1 + job_.refractory[neuron];
        *next++ = {neuron, slot};
      }
    }
    outbox.count = size_t(next - outbox.spikes.get());
  }

  // A neuron's synapses are sorted by target, so those into a part are adjacent.
  void deliver(const Outbox& outbox, const Part& part) {
    constexpr size_t kAhead = 4;  // spikes
    const Spike* spikes = outbox.spikes.get();
    const size_t count = outbox.count, neurons = job_.neurons;
    const int slots = job_.slots, begin = part.begin, end = part.end;
    const int* first = job_.first;
    unsigned* ring = job_.ring;
    // An addition waits in line until its part of the ring has come into the cache.
    constexpr unsigned kWaiting = 32;
    unsigned added = 0, nowhere = 0;
    Addition waiting[kWaiting];
    std::fill_n(waiting, kWaiting, Addition{&nowhere, 0});
    for (size_t at = 0; at < count; ++at) {
      if (at + 2 * kAhead < count) __builtin_prefetch(first + spikes[at + 2 * kAhead].neuron);
      if (at + kAhead < count) prefetch_synapses(spikes[at + kAhead].neuron);
      const auto [neuron, slot] = spikes[at];
      const Synapse* synapse = job_.synapses + first[neuron];
      const Synapse* last = job_.synapses + first[neuron + 1];
      if (begin > 0) synapse = first_into(begin, synapse, last);
      for (; synapse < last && synapse->target < end; ++synapse) {
        int due = slot + synapse->delay;
        due -= slots & -(due >= slots);
        unsigned* sum = ring + due * neurons + synapse->target;
        __builtin_prefetch(sum, 1);
        Addition& oldest = waiting[added++ % kWaiting];
        *oldest.sum += oldest.weight;
        oldest = {sum, synapse->weight};
      }
    }
    for (const Addition& addition : waiting) *addition.sum += addition.weight;
  }

  // Unless it is inlined first, GCC drops a call that does nothing but prefetch.
  __attribute__((always_inline)) void prefetch_synapses(int neuron) const {
    constexpr int kPerLine = 64 / sizeof(Synapse), kLines = 5;
    const long long first = job_.first[neuron], last = job_.first[neuron + 1];
    for (int line = 0; line < kLines; ++line)
      __builtin_prefetch(job_.synapses + std::min(first + line * kPerLine, last));
  }

  // std::lower_bound, without its unpredictable branches.
  static const Synapse* first_into(int target, const Synapse* from, const Synapse* to) {
    if (from == to) return from;
    for (ptrdiff_t size = to - from; size > 1; size -= size / 2)
      from += from[size / 2].target < target ? size / 2 : 0;
    return from + (from->target < target);
  }

  void integrate(const Part& part, int step) {
    const int begin = part.begin, end = part.end;
    unsigned* __restrict arrivals = job_.ring + size_t(slot_of(step)) * job_.neurons;
    double* __restrict potential = job_.potential;
    const double* __restrict gain = job_.gain;
    if (const double* __restrict retention = job_.retention)
      for (int neuron = begin; neuron < end; ++neuron) potential[neuron] *= retention[neuron];
    for (int neuron = begin; neuron < end; ++neuron) {
      const double sum = potential[neuron] + gain[neuron] * int(arrivals[neuron]);
      potential[neuron] = sum < kFloor ? 0 : sum;
    }
    std::memset(arrivals + begin, 0, sizeof *arrivals * (end - begin));
    if (const long long* wakes = job_.wakes)
      for (int neuron = begin; neuron < end; ++neuron)
        potential[neuron] = job_.start + step + 1 < wakes[neuron] ? 0 : potential[neuron];
    for (const int neuron : part.watched)
      job_.trace[size_t(step) * job_.columns + job_.column[neuron]] = potential[neuron];
  }

  const Job job_;
  Barrier barrier_;
  std::vector<Part> parts_;
};

}  // namespace april::spiking
