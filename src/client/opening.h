// The last step of every open: from a meta server's reply to the File.
#pragma once

#include "client/file.h"

namespace spate::client {

// Gives the inode's File, which is made if the inode is not open yet. Never blocks.
void adopt(Context& context, wire::OpenReplyT opened, Callback<std::shared_ptr<File>> done);

}  // namespace spate::client
