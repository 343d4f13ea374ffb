// Mailboxes in L2, for blocks that share no cluster.
//
// A barrier and the read after it would make three round trips, so a reader polls the data itself:
// a word's lowest bit is a stamp that tells this turn's value from the one before, in place of the
// float's last bit. Each box is there twice, for even and odd turns, so no writer may get two turns
// ahead of its readers.

// A quad in a box. One that `is_sent` denies reads as zeros.
struct Mail {
  int box, at;
  bool is_sent;
};

template <int Size>
class PolledBoxes {
 public:
  // `words` is (boxes, 2, Size), and zero before turn 0.
  FORMULA PolledBoxes(unsigned* words, unsigned turn)
      : first_(words + turn % 2 * Size), stamp_(~turn >> 1 & 1) {}

  FORMULA void send(int box, int at, float value) const {
    store_for_peers(word(box, at), stamped(value));
  }

  FORMULA void send(int box, int at, float4 quad) const {
    store_for_peers(word(box, at),
                    uint4{stamped(quad.x), stamped(quad.y), stamped(quad.z), stamped(quad.w)});
  }

  // Reads mail(i) into quads[i]. A whole warp calls this, and leaves it together.
  //
  // All reads must be under way before the first is waited for. Hence one word of flags: given a
  // flag for each, the compiler works it out from the quad again, and so waits between the reads.
  template <int Count, class Where>
  FORMULA void receive(float4 (&quads)[Count], Where mail) const {
    uint4 words[Count];
    unsigned missing = 0;
    UNROLLED for (int i = 0; i < Count; ++i) {
      words[i] = {stamp_, stamp_, stamp_, stamp_};
      missing |= mail(i).is_sent << i;
    }
    for (;; before_polling_again()) {
      UNROLLED for (int i = 0; i < Count; ++i)
        if (missing >> i & 1) words[i] = load_from_peer(word(mail(i).box, mail(i).at));
      missing = 0;
      UNROLLED for (int i = 0; i < Count; ++i)
        missing |= is_stale(words[i]) << i;
      if (!__any_sync(kWholeWarp, missing)) break;
    }
    UNROLLED for (int i = 0; i < Count; ++i)
      quads[i] = {unstamped(words[i].x), unstamped(words[i].y), unstamped(words[i].z),
                  unstamped(words[i].w)};
  }

 private:
  FORMULA unsigned* word(int box, int at) const { return first_ + (2 * Size * box + at); }
  FORMULA unsigned stamped(float value) const { return (__float_as_uint(value) & ~1u) | stamp_; }
  FORMULA unsigned is_stale(uint4 quad) const {
    return ((quad.x ^ stamp_) | (quad.y ^ stamp_) | (quad.z ^ stamp_) | (quad.w ^ stamp_)) & 1;
  }
  static FORMULA float unstamped(unsigned word) { return __uint_as_float(word & ~1u); }

  unsigned* const first_;
  const unsigned stamp_;
};
