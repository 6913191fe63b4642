// The commands. Each is defined in the source of its name.
#pragma once

#include "cli/command.h"

namespace spate::cli {

void add_up(Program& program);
void add_down(Program& program);
void add_env(Program& program);
void add_status(Program& program);
void add_node(Program& program);
void add_top(Program& program);
void add_token(Program& program);
void add_doctor(Program& program);
void add_fsck(Program& program);
void add_backup(Program& program);
void add_restore(Program& program);

void add_meta(Program& program);
void add_storage(Program& program);
void add_mount(Program& program);

void add_ls(Program& program);
void add_cat(Program& program);
void add_cp(Program& program);
void add_rm(Program& program);
void add_layout(Program& program);
void add_quota(Program& program);
void add_seal(Program& program);
void add_unseal(Program& program);
void add_link(Program& program);
void add_warm(Program& program);
void add_tier(Program& program);
void add_peers(Program& program);
void add_kvcache(Program& program);
void add_bench(Program& program);
void add_sort(Program& program);
void add_plan(Program& program);

}  // namespace spate::cli
