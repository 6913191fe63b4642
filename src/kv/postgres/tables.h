// The store's tables, and the statements that both its readers and its writer use.
#pragma once

#include "kv/postgres/connection.h"
#include "kv/store.h"

namespace spate::kv::postgres {

// Makes them if they are missing. EPROTONOSUPPORT if a newer release made them.
Result<> prepare_tables(Connection& connection);

Statement begin_snapshot();
Statement begin_writing();
Statement commit_transaction();
// One row, with the version of the last commit.
Statement select_version();
// Rows of a key and its value, for those that are there.
Statement select_keys(std::span<const std::string_view> keys);
Statement select_range(const KeyRange& range, size_t limit);

std::vector<KeyValue> to_pairs(const Rows& rows);

}  // namespace spate::kv::postgres
