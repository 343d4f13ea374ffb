"""The `cupy` backend: steps that are replayed as CUDA graphs (replay.py), or the resident kernel.

In that kernel a *team* of blocks holds a net for a whole stretch: the weights in shared memory, and
the optimizer's state in registers. A bunch passes through in *chunks* of up to 32 rows. A block
owns a slice of each hidden layer's neurons with the weights that leave them, so for each chunk the
team of a net of L layers exchanges sums 2L - 3 times: these are its *meetings*. On Hopper a team of
up to 16 can be a cluster, whose blocks push into each other's shared memory; any other polls
*mailboxes* in L2. For a large bunch, *replicas* of the team take different chunks and add their
gradients. An embedding has *front* blocks of its own.

    front blocks  --- the bunch's inputs -->  team, replica 0  <-- gradients -->  team, replica 1
    (the table)   <-- their gradient -------  block block ...                     block block ...

planner.py, cycles.py             pick team, chunk and replicas by a model of a step, or decline
layout.py, tiling.py              place every buffer and tile, as constants that NVRTC compiles in
resident.cu, patch.cuh            the loop over steps; a thread's gradients and its update
backprop.cuh, product.cuh         a chunk's way forward and back
cluster_team.cuh, polled_team.cuh the meetings of either kind of team
replicas.cuh, polled_boxes.cuh    the exchange of gradients; the mailboxes
feed.cuh                          fetching the next rows
embedding.cuh, lookups.cuh        the front blocks; the table's gradient, summed in a fixed order
chain.py, factors.cuh             not resident: a step as a graph of our kernels, for the next two
dense*.py, dense.cu               a dense stack at large bunches; ends.cuh and head.cuh are its ends
tied.py, tied.cu                  a net with a tied output
layers.cuh, finish.cuh            a chain's dense layers; what follows a tile of a product
tiles.py, tiles.cuh, chunks.cuh   such a tile in float32
warpgroups.cuh, library.cuh       the same in bf16 on Hopper, and after cuBLAS has found the sums
recurrent.py, recurrent*.cu*      in the graph too: a recurrent layer's scans, a block for each row
scoring.py                        a softmax's validation, without a trip of the logits to the host
hardware.cuh                      all PTX; the tests replace it, to run the kernel without a GPU

If a layout is a third slower than its neighbours, look at its polling loops with `nvdisasm`: all
the `LDG.STRONG` of a round must be issued before the first is waited for.
"""
