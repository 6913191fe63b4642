#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands.h"
#include "cli/mount_helper.h"

namespace {

// If the caller closed a standard descriptor, the next file opened would take its number, and
// messages would be written into that file. Read-only, so that writing to it still fails.
void occupy_standard_descriptors() {
  int descriptor = 0;
  do {
    descriptor = open("/dev/null", O_RDONLY);
  } while (descriptor >= 0 && descriptor <= STDERR_FILENO);
  if (descriptor >= 0) close(descriptor);
}

}  // namespace

int main(int argc, char** argv) {
  using namespace spate::cli;

  occupy_standard_descriptors();
  // A closed pipe or socket becomes EPIPE, so that buffered writes are still flushed.
  std::signal(SIGPIPE, SIG_IGN);

  Program program(SPATE_VERSION);
  for (const auto add : {add_up,      add_down,   add_env,     add_status, add_top,     add_node,
                         add_token,   add_doctor, add_fsck,    add_backup, add_restore, add_meta,
                         add_storage, add_mount,  add_ls,      add_cat,    add_cp,      add_rm,
                         add_layout,  add_quota,  add_seal,    add_unseal, add_link,    add_warm,
                         add_tier,    add_peers,  add_kvcache, add_bench,  add_sort,    add_plan}) {
    add(program);
  }
  const std::vector<std::string> words(argv + 1, argv + argc);
  return exit_status(is_helper_call(program, argv[0], words) ? run_mount_helper(program, words)
                                                             : program.run(words));
}
