"""The C++ kernels. kernels.h is compiled once for each instruction set, in portable vector types.

panels.h      the one layout of weights and activations, so that no step packs anything
gather.h      a bunch's rows, from a source or from an embedding's table
dense.h       a register tile for all three products; the update takes the gradient in registers
sparse.h      the first layer without its zero inputs, chosen for each bunch by its density
deferred.h    at bunch 1 to 4 with SGD, an unused input's momentum and decay wait until its next use
nonzeros.h    the first layer on sparse rows, as a weighted sum of a table's rows
embedding.h   the table's update, in which unused rows wait likewise
rectified.h   the backward products behind an embedding, without a ReLU's zero deltas
outputs.h     the loss and its deltas; with few outputs each vector lane takes a row
words.h       a softmax over the table's rows, normalised in one pass
tied.h        its gradients, in which each row of the table takes its step while it is at hand
epoch.h       who does what: wide layers are divided by neurons, and narrow ones by rows
recurrent.h   a recurrent layer's passes, which the wrapper calls; each thread takes whole rows
distort.h     distorted copies of images, by the formulas of ../distortion.h
crew.h        threads that live for one call, and a barrier that spins and then sleeps
"""
