#include "envs/wrappers/shrinker.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace envring::stack {
namespace {

constexpr size_t kLanes = 8, kByteLanes = 32;
constexpr float kRounder = 0x1.8p23F;  // adding this rounds a float to an integer

bool has_wide_vectors() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") != 0;
#else
  return false;
#endif
}

}  // namespace

// Each result covers a span of the source, and a source pixel weighs as much as it has in the span.
std::vector<std::vector<Shrinker::Tap>> Shrinker::taps_for(size_t in, size_t out) {
  constexpr double kSliver = 1e-3;
  const auto length = static_cast<double>(in);
  const double scale = 1 / (static_cast<double>(out) / length);
  std::vector<std::vector<Tap>> all(out);
  for (size_t i = 0; i < out; ++i) {
    const double begin = static_cast<double>(i) * scale;
    const double span = std::min(scale, length - begin);
    const double last = std::min(std::floor(begin + scale), length - 1);
    const double first = std::min(std::ceil(begin), last);
    const auto add = [&](double source, double share) {
      if (share > kSliver) {
        all[i].push_back({static_cast<size_t>(source), static_cast<float>(share / span)});
      }
    };
    add(first - 1, first - begin);
    for (int whole = 0; first + whole < last; ++whole) add(first + whole, 1);
    add(last, std::min({begin + scale - last, 1.0, span}));
  }
  return all;
}

Shrinker::Shrinker(Shape in, Shape out, bool wide)
    : in_(in),
      out_(out),
      wide_(wide && has_wide_vectors()),
      padded_(((out.columns * out.channels) + kLanes - 1) / kLanes * kLanes) {
  const bool greys = in.channels == 3 && out.channels == 1;
  if (out.size() == 0 || out.rows > in.rows || out.columns > in.columns ||
      (in.channels != out.channels && !greys) || in.size() > INT32_MAX) {
    throw std::invalid_argument("the result must be a smaller image");
  }
  down_ = taps_for(in.rows, out.rows);
  const std::vector<std::vector<Tap>> columns = taps_for(in.columns, out.columns);
  const size_t most = std::ranges::max(columns, {}, &std::vector<Tap>::size).size();
  sources_.resize(most * padded_);
  weights_.resize(most * padded_);
  for (size_t i = 0; i < out.columns * out.channels; ++i) {
    for (size_t place = i; const Tap& tap : columns[i / out.channels]) {
      sources_[place] = static_cast<int32_t>((tap.source * out.channels) + (i % out.channels));
      weights_[place] = tap.weight;
      place += padded_;
    }
  }
  colours_.resize(in.columns * in.channels);
  line_.resize((in.columns * out.channels) + 3);  // a gather reads four bytes for each one
  narrow_.resize(padded_);
  rounded_.resize((padded_ + kByteLanes - 1) / kByteLanes * kByteLanes);
  sum_.resize(rounded_.size());
}

void Shrinker::across() {
  std::ranges::fill(narrow_, 0.0F);
  for (size_t tap = 0; tap < sources_.size(); tap += padded_) {
    for (size_t i = 0; i < padded_; ++i) {
      narrow_[i] += static_cast<float>(line_[sources_[tap + i]]) * weights_[tap + i];
    }
  }
}

// Inlined, so that the compiler vectorises its loops for the instructions of each caller.
template <bool kWide>
[[gnu::always_inline]] inline void Shrinker::pass(Rows& rows, uint8_t* out) {
  const size_t pixels = in_.columns;
  const size_t elements = out_.columns * out_.channels;
  const size_t padded = padded_ / kLanes * kLanes;  // so that its loop has no tail
  const bool greys = in_.channels != out_.channels;
  uint8_t* const line = line_.data();
  uint8_t* const read = greys ? colours_.data() : line;
  const float* const narrow = narrow_.data();
  float* const sum = sum_.data();
  uint8_t* const rounded = rounded_.data();
  const size_t whole = rounded_.size() / kByteLanes * kByteLanes;

  size_t held = SIZE_MAX;  // the row that `narrow` was made from
  for (const std::vector<Tap>& taps : down_) {
    float kept = 0;  // 0 starts a new sum, and 1 adds to it
    for (const auto [row, weight] : taps) {
      // Most rows of a game's screen are the same as the one above.
      if (held == SIZE_MAX || (row != held && !rows.repeats(row, held))) {
        rows.read(row, read);
        for (size_t i = 0; greys && i < pixels; ++i) {
          const uint8_t* rgb = read + (3 * i);
          line[i] = ((9798 * rgb[0]) + (19235 * rgb[1]) + (3735 * rgb[2]) + 16384) >> 15;
        }
        kWide ? across_wide() : across();
      }
      held = row;
      for (size_t i = 0; i < padded; ++i) sum[i] = (kept * sum[i]) + (weight * narrow[i]);
      kept = 1;
    }
    // The weights add up to 1, so no sum passes 255. After rounding, the low byte is the pixel.
    for (size_t i = 0; i < whole; ++i) rounded[i] = std::bit_cast<uint32_t>(sum[i] + kRounder);
    out = std::copy_n(rounded, elements, out);
  }
}

#ifdef __x86_64__
// NOLINTBEGIN(portability-simd-intrinsics): across() is the portable one
[[gnu::target("avx2")]] void Shrinker::across_wide() {
  const auto* const line = reinterpret_cast<const int*>(line_.data());
  const __m256i low_byte = _mm256_set1_epi32(0xFF);
  for (size_t i = 0; i < padded_; i += kLanes) {
    __m256 total = _mm256_setzero_ps();
    for (size_t at = i; at < sources_.size(); at += padded_) {
      const __m256i sources = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(&sources_[at]));
      const __m256i values = _mm256_and_si256(_mm256_i32gather_epi32(line, sources, 1), low_byte);
      const __m256 weights = _mm256_loadu_ps(&weights_[at]);
      total = _mm256_add_ps(total, _mm256_mul_ps(_mm256_cvtepi32_ps(values), weights));
    }
    _mm256_storeu_ps(&narrow_[i], total);
  }
}
// NOLINTEND(portability-simd-intrinsics)

[[gnu::target("avx2")]] void Shrinker::pass_wide(Rows& rows, uint8_t* out) {
  pass<true>(rows, out);
}
#else
void Shrinker::across_wide() { across(); }
void Shrinker::pass_wide(Rows& rows, uint8_t* out) { pass<false>(rows, out); }
#endif

void Shrinker::run(Rows& rows, uint8_t* out) {
  wide_ ? pass_wide(rows, out) : pass<false>(rows, out);
}

}  // namespace envring::stack
