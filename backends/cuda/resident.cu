// The resident kernel: a whole stretch of steps in one launch.
//
// A team of blocks holds the net, the weights in shared memory and the optimizer's state in
// registers. A bunch passes through it in chunks of kRows rows. For a large bunch several teams,
// the replicas, take different chunks, add their gradients and all make the same update. Several
// nets train at once as launches on different streams. Every sum has a fixed order.
//
// A layer in front of the dense stack has blocks of its own, after the teams'. Its file names their
// class as FRONT_BLOCK.

// Adds the chunk to the gradients, and updates after a bunch's last.
FORMULA void learn(OwnedPatch (&patches)[kPatches], const Team& team, const Feed& feed, Place place,
                   int parity) {
  const Step step = Feed::chunk(parity).step;
  const bool ends_bunch = place.next(team.arguments).chunk == 0;
  const Replicas replicas(team, place.step);
  feed.catch_up(parity);
  UNROLLED for (int p = 0; p < kPatches; ++p) {
    if (!kAccumulates || place.chunk == 0) patches[p].clear_gradient();
    if (p < kPatches - 1 || kInputBuffers == 2) {
      patches[p].add_rows<0, kRows>(parity);
    } else {
      // There is no room for two chunks of inputs, so the next follows this one in by halves.
      constexpr int kHalf = kRows >= 16 ? kRows / 2 : 0;
      if constexpr (kHalf > 0) {
        patches[p].add_rows<0, kHalf>(parity);
        __syncthreads();
        feed.start_rows<0, kHalf>(parity ^ 1);
      }
      patches[p].add_rows<kHalf, kRows>(parity);
      __syncthreads();
      feed.start_rows<kHalf, kRows>(parity ^ 1);
    }
    if (ends_bunch && kReplicas > 1) replicas.send(p, patches[p].gradient);
    else if (ends_bunch) patches[p].apply(step);
  }
  if (ends_bunch && kReplicas > 1) {
    replicas.add_own_share();
    UNROLLED for (int p = 0; p < kPatches; ++p) {
      patches[p].clear_gradient();
      replicas.receive(p, patches[p].gradient);
      patches[p].apply(step);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) train(const Arguments arguments) {
  __builtin_assume(threadIdx.x < kThreads);
#ifdef FRONT_BLOCK
  if (blockIdx.x >= kReplicas * kTeam) return FRONT_BLOCK(arguments).run();
#endif
  Team team = {{arguments}};
  each_item<kSharedSize>([](int at) { shared_memory[at] = at == kConstantOne ? 1.f : 0.f; });
  __syncthreads();
  team.enter();

  const Patch* layouts = arguments.patches + team.rank * kPatches * kThreads + threadIdx.x;
  OwnedPatch patches[kPatches];
  UNROLLED for (int p = 0; p < kPatches; ++p)
    patches[p].load(arguments, layouts[p * kThreads]);

  Feed feed(team);
  const int steps = pieces(arguments.rows, arguments.bunch_size);
  for (Place place = {0, 0}; place.step < steps; place = place.next(arguments)) {
    const int parity = team.chunks_done % 2;
    feed.wait(place, parity);
    Backprop{team, feed, place, parity}.run();
    learn(patches, team, feed, place, parity);
    ++team.chunks_done;
  }

  if (!kFrontBlocks) feed.wait({steps, 0}, team.chunks_done % 2);
  team.leave();
  if (team.replica == 0) UNROLLED
    for (int p = 0; p < kPatches; ++p) patches[p].store(arguments, layouts[p * kThreads]);
}
