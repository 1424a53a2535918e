// The format of values and of records: all that does not fit a fixed row of the batch.
//
// A value is a Kind byte and then its body. Counts are LEB128. Elements are little-endian, not
// aligned, and typed by the numbers in envring/env.h.
//
// Snapshots store values, so a Kind's number and body never change.
//
// A request record is one value. A result record is a sequence of parts, each a Part byte and then
// its values. When an episode ends under same-step autoreset, the record holds the step's parts,
// kFinalRows, and then the reset's parts.
#pragma once

#include <cstddef>
#include <cstdint>

#include "envring/env.h"

namespace envring {

enum class Kind : uint8_t {
  kNone = 1,
  kScalar = 2,  // type, element
  kArray = 3,   // type, number of dimensions, each dimension, elements in C order
  kText = 4,    // length, UTF-8
  kBytes = 5,   // length, bytes
  kList = 6,    // count, values
  kTuple = 7,   // count, values
  kDict = 8,    // count, a key and a value each
  kPickle = 9,  // length, a Python pickle
};

inline constexpr size_t kMaxDims = 8;
inline constexpr int kMaxDepth = 32;

enum class Part : uint8_t {
  kInfoItem = 1,     // key, value
  kInfoObject = 2,   // an info that is not a plain dict
  kLeaf = 3,         // index, value: an observation leaf that did not fit its row
  kOutcome = 4,      // (reward, terminated, truncated), when their types have no row
  kEpisode = 5,      // float64[3]: return, the rounding error of its sum, length
  kFinalObject = 6,  // the final observation, unless it is just the array in kFinalRows
  kFinalRows = 7,    // bytes: the row of each observation leaf when the episode ended
  kReply = 8,        // the result of a call
  kError = 9,        // (is bad input, text, pickled exception or empty bytes)
  kWarning = 10,     // text
};

constexpr int value_count(Part part) {
  return part == Part::kInfoItem || part == Part::kLeaf ? 2 : 1;
}

constexpr uint8_t without_plain(uint8_t type) { return type & ~ENVRING_PLAIN; }

// Zero for a number that is not an element type.
constexpr size_t size_of_type(uint8_t type) {
  constexpr size_t kSizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8};
  return without_plain(type) <= ENVRING_FLOAT64 ? kSizes[without_plain(type)] : 0;
}

}  // namespace envring
