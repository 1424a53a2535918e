// MiniGrid cuts a grid out, turns it, and encodes it. This reads the same cells in place, and asks
// each object what MiniGrid asks it, in the same order. So the objects may be of any class.
#include "envs/families/minigrid/view.h"

#include <vector>

#include "envs/stack/numbers.h"

namespace envring::stack::minigrid {
namespace {

const Name kDirection("agent_dir"), kPlace("agent_pos"), kSize("agent_view_size"),
    kCarried("carrying"), kGrid("grid"), kCells("grid"), kMission("mission"),
    kSeesAll("see_through_walls"), kWidth("width"), kHeight("height"), kSeeBehind("see_behind"),
    kEncode("encode"), kEmpty("empty"), kImageKey("image"), kDirectionKey("direction");
constexpr size_t kMostSize = 1024, kMostCoordinate = 1 << 30;

// By rows, from the farthest. The agent is in the middle of the last.
struct View {
  int64_t agent() const { return (size * (size - 1)) + (size / 2); }
  int64_t size = 0;
  std::vector<nb::object> cells;
  std::vector<uint8_t> is_seen;
};

View cut_out(const Scene& scene, int64_t size, nb::handle wall_class) {
  const int64_t ahead_x = int{scene.direction == 0} - int{scene.direction == 2};
  const int64_t ahead_y = int{scene.direction == 1} - int{scene.direction == 3};
  View view{size};
  nb::object wall;  // for all that is outside the grid
  view.cells.reserve(size * size);
  for (int64_t ahead = size - 1; ahead >= 0; --ahead) {
    for (int64_t right = -(size / 2); right <= size / 2; ++right) {
      nb::object cell = scene.at(scene.x + (ahead * ahead_x) - (right * ahead_y),
                                 scene.y + (ahead * ahead_y) + (right * ahead_x));
      if (!cell && !wall) wall = wall_class();
      view.cells.push_back(cell ? cell : wall);
    }
  }
  return view;
}

// Sight spreads sideways and ahead from each cell that is seen and lets it pass.
void trace_sight(View& view) {
  const int64_t size = view.size;
  const auto spread = [&](int64_t at, int64_t side) {
    if (view.is_seen[at] == 0) return;
    const nb::object& cell = view.cells[at];
    if (!cell.is_none() && is_true(cell) && !is_true(call(cell, kSeeBehind))) return;
    view.is_seen[at + side] = 1;
    if (at >= size) view.is_seen[at - size] = view.is_seen[at - size + side] = 1;
  };
  view.is_seen[view.agent()] = 1;
  for (int64_t first = size * (size - 1); first >= 0; first -= size) {
    for (int64_t at = first; at < first + size - 1; ++at) spread(at, 1);
    for (int64_t at = first + size - 1; at > first; --at) spread(at, -1);
  }
}

// Returns false unless `code` is a tuple of three bytes.
bool write_code(nb::handle code, uint8_t* pixel) {
  if (!PyTuple_CheckExact(code.ptr()) || PyTuple_GET_SIZE(code.ptr()) != 3) return false;
  for (int channel = 0; channel < 3; ++channel) {
    const std::optional<size_t> byte = choice_in(PyTuple_GET_ITEM(code.ptr(), channel), 256);
    if (!byte) return false;
    pixel[channel] = *byte;
  }
  return true;
}

nb::object encode(const View& view, uint8_t empty) {
  const auto size = static_cast<uint64_t>(view.size);
  const nb::object image =
      python::new_array(ENVRING_UINT8, view.size, std::array<uint64_t, 2>{size, 3});
  auto* pixel = python::data_of<uint8_t>(image);
  std::fill_n(pixel, size * size * 3, 0);
  for (uint64_t column = 0; column < size; ++column) {
    for (uint64_t row = 0; row < size; ++row, pixel += 3) {
      if (view.is_seen[(row * size) + column] == 0) continue;
      const nb::object& cell = view.cells[(row * size) + column];
      if (cell.is_none()) {
        *pixel = empty;
      } else if (const nb::object code = call(cell, kEncode); !write_code(code, pixel)) {
        image[nb::make_tuple(column, row)] = code;
      }
    }
  }
  return image;
}

}  // namespace

std::optional<Scene> Scene::of(const Attributes& level, nb::handle grid_class) {
  const nb::object grid = level.get(kGrid);
  const nb::object place = level.get(kPlace);
  const bool is_a_pair = PyTuple_CheckExact(place.ptr()) || PyList_CheckExact(place.ptr()) ||
                         PyArray_CheckExact(place.ptr());
  if (!grid.type().is(grid_class) || !is_a_pair || nb::len(place) != 2) return std::nullopt;
  const nb::object own = checked(PyObject_GenericGetDict(grid.ptr(), nullptr));
  const auto number = [](const nb::object& value) {
    const std::optional<size_t> found = choice_in(value, kMostCoordinate);
    return found ? static_cast<int64_t>(*found) : -1;
  };
  const Attributes of_grid(own);
  Scene scene{of_grid.get(kCells),
              number(of_grid.get(kWidth)),
              number(of_grid.get(kHeight)),
              number(place[0]),
              number(place[1]),
              choice_in(level.get(kDirection), 4).value_or(4)};
  // A fourth attribute of the grid may hide a method.
  if (std::min({scene.width, scene.height, scene.x, scene.y}) < 0 || scene.direction == 4 ||
      nb::len(own) != 3 || !PyList_CheckExact(scene.cells.ptr()) ||
      PyList_GET_SIZE(scene.cells.ptr()) != scene.width * scene.height) {
    return std::nullopt;
  }
  return scene;
}

nb::object Scene::at(int64_t column, int64_t row) const {
  if (column < 0 || column >= width || row < 0 || row >= height) return {};
  return nb::borrow(PyList_GET_ITEM(cells.ptr(), (row * width) + column));
}

nb::object observe(nb::handle object, const Attributes& level, const Scene& scene,
                   nb::handle wall_class, nb::handle indices) {
  const nb::object sees_all = level.get(kSeesAll);
  const std::optional<size_t> empty = choice_in(Attributes(indices).get(kEmpty), 256);
  const auto size = static_cast<int64_t>(choice_in(level.get(kSize), kMostSize).value_or(0));
  if (!empty || !PyBool_Check(sees_all.ptr()) || size < 3 || size % 2 == 0) return {};

  View view = cut_out(scene, size, wall_class);
  view.is_seen.assign(view.cells.size(), sees_all.ptr() == Py_True ? 1 : 0);
  if (sees_all.ptr() == Py_False) trace_sight(view);
  const nb::object carried = attribute(object, kCarried);
  view.cells[view.agent()] = is_true(carried) ? carried : nb::none();

  nb::dict observation;
  const Attributes keys(observation);
  keys.set(kImageKey, encode(view, *empty));
  keys.set(kDirectionKey, attribute(object, kDirection));
  keys.set(kMission, attribute(object, kMission));
  return observation;
}

}  // namespace envring::stack::minigrid
