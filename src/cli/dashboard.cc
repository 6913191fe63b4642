#include "cli/dashboard.h"

#include <cmath>

#include "cli/status.h"

namespace spate::cli {
namespace {

constexpr Duration look_interval = 2s;
constexpr Duration history_span = 30min;
// One late answer must not take a server out of service, or leave a gap that resets an alert.
constexpr Duration look_lifetime = 10s;

constexpr std::string_view dashboard_html =
#include <dashboard/index.html.inc>
    ;
constexpr std::string_view dashboard_css =
#include <dashboard/dashboard.css.inc>
    ;
constexpr std::string_view dashboard_js =
#include <dashboard/dashboard.js.inc>
    ;

}  // namespace

Dashboard::Dashboard(const std::string& address, io::ClusterKey key)
    : watcher_({.meta_addresses = {address}, .deadline = status_deadline}, std::move(key),
               /*with_clients=*/false),
      job_("watching", look_interval, [this] { return look(); }) {
  job_.hurry();
}

Result<bool> Dashboard::look() {
  Result<Observation> seen = watcher_.observe();
  Point point{.time_s = to_seconds(std::chrono::system_clock::now().time_since_epoch())};
  const std::lock_guard lock(mutex_);
  last_look_ = seen ? Result<>() : fail(seen.error());
  if (seen) {
    if (!seen->activity.servers.empty()) point.loads = seen->activity.total;
    point.cache_hits = seen->cache_hits;
    point.cache_misses = seen->cache_misses;
    last_seen_ = *std::move(seen);
    last_seen_at_ = std::chrono::steady_clock::now();
  }
  history_.push_back(point);
  if (std::cmp_greater(history_.size(), history_span / look_interval)) history_.pop_front();
  return false;
}

bool Dashboard::has_seen_lately() const {
  return last_seen_ &&
         (last_look_ || std::chrono::steady_clock::now() < last_seen_at_ + look_lifetime);
}

Result<> Dashboard::check_in_touch() const {
  const std::lock_guard lock(mutex_);
  return has_seen_lately() ? Result<>() : last_look_;
}

void Dashboard::add_metrics(monitor::Metrics& metrics) const {
  const std::lock_guard lock(mutex_);
  if (last_seen_ && has_seen_lately()) monitor::add_cluster(metrics, last_seen_->status);
}

// In columns, with null where nothing is known.
JsonObject Dashboard::history_json() const {
  const auto column = [this](const auto& figure_of) {
    std::vector<double> figures;
    figures.reserve(history_.size());
    for (const Point& point : history_) figures.push_back(figure_of(point));
    return figures;
  };
  JsonObject history;
  history.set("time_s", column([](const Point& point) { return point.time_s; }))
      .set("cache_hits", column([](const Point& point) { return point.cache_hits; }))
      .set("cache_misses", column([](const Point& point) { return point.cache_misses; }));
  for (const wire::Work work : monitor::shown_work) {
    const auto load_column = [&](const auto& figure_of) {
      return column([&](const Point& point) -> double {
        return point.loads ? figure_of((*point.loads)[work]) : NAN;
      });
    };
    const auto p99 = [](const monitor::Load& load) { return load.latency_at(0.99).value_or(NAN); };
    history.set(wire::EnumNameWork(work),
                JsonObject()
                    .set("bytes_per_s", load_column(std::mem_fn(&monitor::Load::bytes_per_s)))
                    .set("requests_per_s", load_column(std::mem_fn(&monitor::Load::requests_per_s)))
                    .set("p99_s", load_column(p99)));
  }
  return history;
}

monitor::Page Dashboard::state_page() const {
  const std::lock_guard lock(mutex_);
  JsonObject state;
  state.set("error", last_look_ ? "" : last_look_.error().message).set("history", history_json());
  if (last_seen_) {
    state.set("status", status_json(last_seen_->status))
        .set("activity", activity_json(*last_seen_, 0));
  }
  return {state.text(), "application/json"};
}

monitor::Routes Dashboard::routes() const {
  const auto file = [](std::string_view text, const char* type) {
    return [=] { return monitor::Page{std::string(text), type}; };
  };
  return {{"/", file(dashboard_html, "text/html; charset=utf-8")},
          {"/dashboard.css", file(dashboard_css, "text/css; charset=utf-8")},
          {"/dashboard.js", file(dashboard_js, "text/javascript; charset=utf-8")},
          {"/state.json", [this] { return state_page(); }}};
}

}  // namespace spate::cli
