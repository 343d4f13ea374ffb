// The types of the constants that layout.py writes for one net. Places and strides are in floats,
// within a block's shared memory. A quad is four floats that are loaded at once.

struct Matrix {
  int at, stride;
};

// How the threads share a product (product.cuh): each sums a tile of the result over a part of
// the depth. Parts within a warp are added by shuffles; those of several warps stay apart.
struct Tiling {
  int tile_rows, tile_columns, lane_parts, warp_parts;
};

struct LayerLayout {
  int outputs, activation;  // of the whole layer
  int slice;                // the neurons that a block finishes; of the last layer, all
  int depth, width;         // the inputs and outputs of the block's part of the weights
  int senders;              // the blocks whose partial sums make up the layer's outputs
  Matrix inputs;            // (rows, depth)
  Matrix weights;           // (width, depth): transposed, so that quads run along the depth
  Matrix slopes;            // (rows, slice)
  Matrix deltas;            // (rows, width)
  int bias;                 // (slice, 4), in the first column
  int sums_box, sums_stride, deltas_box;  // mailboxes, counted from kBoxes
  int inbox;                              // where a cluster's partial sums arrive
  Tiling forward, backward;
};

// How the blocks of a team reach each other's mailboxes.
enum Link { kAlone, kCluster, kGlobal };

// A thread's share of the parameters: one quad of inputs by kPatchWidth outputs. A bias is the
// weight of the constant input (1, 0, 0, 0), whose stride is 0.
struct Patch {
  Matrix inputs, deltas, weights;
  int flat_at, flat_stride;       // its corner in the flat parameter buffer
  int real_inputs, real_outputs;  // the rest is padding
  int is_original;                // not a copy of what another block stores
};
