#include "fuse/list_positions.h"

#include <algorithm>

namespace spate::fuse {
namespace {

constexpr uint64_t max_run_names = 128;
constexpr size_t max_runs = size_t{1} << 15;

}  // namespace

ListPositions::Place ListPositions::find(uint64_t position) const {
  if (position <= start) return {};
  auto found = runs_.upper_bound(position);
  if (found == runs_.begin()) return {.skip = position - start};
  --found;
  Place place{.after = found->second.first, .skip = position - found->first};
  for (std::string_view others = found->second.others; place.skip > 0 && !others.empty();
       --place.skip) {
    const size_t shared = static_cast<uint8_t>(others[0]);
    const size_t rest = static_cast<uint8_t>(others[1]);
    place.after.resize(shared);
    place.after += others.substr(2, rest);
    others.remove_prefix(2 + rest);
  }
  return place;
}

uint64_t ListPositions::add(uint64_t previous, std::string_view name) {
  if (previous < last_position_) {
    const Place next = find(previous + 1);
    if (next.skip == 0 && next.after == name) return previous + 1;
  }
  Run* run = previous == last_position_ && !runs_.empty() ? &runs_.rbegin()->second : nullptr;
  last_position_ = std::max(last_position_, previous) + 1;
  if (run != nullptr && run->count < max_run_names) {
    const size_t shared = std::ranges::mismatch(name, last_name_).in1 - name.begin();
    run->others += static_cast<char>(shared);
    run->others += static_cast<char>(name.size() - shared);
    run->others += name.substr(shared);
    name_bytes_ += 2 + name.size() - shared;
    ++run->count;
  } else {
    if (run != nullptr) run->others.shrink_to_fit();
    thin();
    runs_.emplace(last_position_, Run{.first = std::string(name)});
  }
  last_name_ = name;
  return last_position_;
}

void ListPositions::thin() {
  if (runs_.size() == max_runs) name_bytes_ -= runs_.extract(runs_.begin()).mapped().others.size();
  for (auto run = runs_.lower_bound(thinned_below_); name_bytes_ > max_name_bytes_; ++run) {
    name_bytes_ -= run->second.others.size();
    run->second.others.clear();
    run->second.others.shrink_to_fit();
    thinned_below_ = run->first + 1;
  }
}

ListPositions::Place CountedPositions::find(uint64_t position) const {
  if (names_.empty() || position < first_position_) {
    return {"", position - std::min(position, ListPositions::start)};
  }
  const uint64_t index = std::min<uint64_t>(position - first_position_, names_.size() - 1);
  return {names_[index], position - first_position_ - index};
}

uint64_t CountedPositions::add(uint64_t previous, std::string_view name) {
  const uint64_t position = previous + 1;
  if (position < first_position_ || position > first_position_ + names_.size()) {
    first_position_ = position;
  }
  names_.resize(position - first_position_);
  names_.emplace_back(name);
  if (names_.size() > max_names) {
    names_.pop_front();
    ++first_position_;
  }
  return position;
}

}  // namespace spate::fuse
