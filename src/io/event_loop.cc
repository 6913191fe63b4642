#include "io/event_loop.h"

#include <fcntl.h>

#include <cerrno>

#include "base/thread_pool.h"
#include "io/asio.h"

namespace spate::io {
namespace {

struct Watch {
  asio::posix::stream_descriptor descriptor;
  Task on_readable;
};

void wait_until_readable(std::unique_ptr<Watch> watch) {
  asio::posix::stream_descriptor& descriptor = watch->descriptor;
  descriptor.async_wait(asio::posix::descriptor_base::wait_read,
                        [watch = std::move(watch)](std::error_code error) mutable {
                          if (error) return;
                          watch->on_readable();
                          wait_until_readable(std::move(watch));
                        });
}

}  // namespace

struct EventLoop::State {
  asio::io_context context{1};
  std::thread thread;
};

EventLoop::EventLoop(const std::string& thread_name) : state_(std::make_unique<State>()) {
  state_->thread = start_thread(thread_name, [&context = state_->context] {
    const auto keep_running = asio::make_work_guard(context);
    context.run();
  });
}

EventLoop::~EventLoop() { stop(); }

void EventLoop::post(Task task) { asio::post(state_->context, std::move(task)); }

void EventLoop::dispatch(Task task) {
  if (state_->context.get_executor().running_in_this_thread()) return task();
  post(std::move(task));
}

void EventLoop::post_after(Duration delay, Task task) {
  auto timer = std::make_unique<asio::steady_timer>(state_->context, delay);
  asio::steady_timer& waiting = *timer;
  waiting.async_wait(
      [timer = std::move(timer), task = std::move(task)](std::error_code) mutable { task(); });
}

Result<> EventLoop::watch(int descriptor, Task on_readable) {
  const int duplicate = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (duplicate < 0) return fail_system(errno, "cannot watch a descriptor");
  wait_until_readable(std::make_unique<Watch>(
      asio::posix::stream_descriptor(state_->context, duplicate), std::move(on_readable)));
  return {};
}

void EventLoop::stop() {
  state_->context.stop();
  if (state_->thread.joinable()) state_->thread.join();
}

asio::io_context& EventLoop::context() { return state_->context; }

}  // namespace spate::io
