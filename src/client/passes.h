// The passes that meta servers have given to a token holder. It takes them out of replies, and puts
// them into the requests that name their inodes. Thread-safe.
#pragma once

#include <mutex>
#include <unordered_map>

#include "client/file_table.h"
#include "wire/meta.h"

namespace spate::client {

class Passes {
 public:
  // Those of open files are kept whatever their number. The rest can be had again by a lookup.
  static constexpr size_t max_idle_inodes = 1 << 17;

  explicit Passes(const FileTable& files) : files_(files) {}

  std::vector<wire::Pass> of(InodeId inode) const;

  template <class Request>
  Request shown_in(Request request) const {
    show(request);
    return request;
  }

  template <class Reply>
  void collect(Reply& reply) {
    wire::for_each_inode(reply, [this](wire::InodeT& inode, wire::GrantT*) { keep(inode); });
  }

 private:
  struct Entry {
    std::vector<wire::Pass> passes;
    bool is_recent = true;
  };

  template <class Request>
  void show(Request& request) const {
    wire::for_each_part(request, [this](auto& part) {
      if constexpr (requires { part.caller; }) {
        if (!part.caller) part.caller = std::make_unique<wire::CallerT>();
        const auto add = [&](InodeId inode) {
          std::ranges::copy(of(inode), std::back_inserter(part.caller->passes));
        };
        if constexpr (requires { part.inode; }) add(part.inode);
        if constexpr (requires { part.at; }) add(part.at);
      }
    });
  }

  void keep(wire::InodeT& inode);

  const FileTable& files_;
  mutable std::mutex mutex_;
  std::unordered_map<InodeId, Entry> entries_;
  size_t sweep_at_size_ = max_idle_inodes / 2;
};

}  // namespace spate::client
