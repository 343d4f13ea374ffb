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

// A reader asks again for all that is missing. With `IsBulky` that would crowd the writers out of
// L2, so it waits on one quad first, which costs a trip more.
template <int Size, bool IsBulky>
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

  // Reads mail(i) into quads[i]. All reads are under way before the first is waited for.
  template <int Count, class Where>
  FORMULA void receive(float4 (&quads)[Count], Where mail) const {
    uint4 words[Count];
    bool is_missing[Count];
    UNROLLED for (int i = 0; i < Count; ++i) {
      words[i] = {stamp_, stamp_, stamp_, stamp_};
      is_missing[i] = mail(i).is_sent;
    }
    for (;; before_polling_again()) {
      UNROLLED for (int i = 0; i < Count; ++i)
        if (is_missing[i]) words[i] = load_from_peer(word(mail(i).box, mail(i).at));
      bool any_is_missing = false;
      UNROLLED for (int i = 0; i < Count; ++i) {
        const uint4 quad = words[i];
        is_missing[i] =
            ((quad.x ^ stamp_) | (quad.y ^ stamp_) | (quad.z ^ stamp_) | (quad.w ^ stamp_)) & 1;
        any_is_missing |= is_missing[i];
      }
      if (!any_is_missing) break;
      if (!IsBulky) continue;
      const unsigned* watched = nullptr;
      UNROLLED for (int i = 0; i < Count; ++i)
        if (is_missing[i]) watched = word(mail(i).box, mail(i).at);
      while ((load_from_peer(watched).w ^ stamp_) & 1) before_polling_again();
    }
    UNROLLED for (int i = 0; i < Count; ++i)
      quads[i] = {unstamped(words[i].x), unstamped(words[i].y), unstamped(words[i].z),
                  unstamped(words[i].w)};
  }

 private:
  FORMULA unsigned* word(int box, int at) const { return first_ + (2 * Size * box + at); }
  FORMULA unsigned stamped(float value) const { return (__float_as_uint(value) & ~1u) | stamp_; }
  static FORMULA float unstamped(unsigned word) { return __uint_as_float(word & ~1u); }

  unsigned* const first_;
  const unsigned stamp_;
};
