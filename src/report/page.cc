#include "report/page.h"

#include <algorithm>
#include <cmath>

#include "api/progress_line.h"
#include "front/lang/source.h"
#include "report/chart.h"
#include "report/style.h"
#include "report/work.h"
#include "support/lists.h"
#include "support/words.h"

namespace tw::report {
namespace {

using Point = Chart::Point;

/// A kernel with its number on the page.
struct Item {
  size_t number = 0;
  std::string title;
  const RecordKey& key;
  const Record& record;
  std::optional<Work> work;  ///< Nothing if this release cannot read the kernel.

  std::string anchor() const { return fmt::format("kernel-{}", number); }
  double giga(double Work::* amount) const {
    return work ? (*work).*amount / record.best_us / 1e3 : 0;
  }
};

/// Over a range it is a geometric mean, as the time is.
std::optional<Work> work_of(const Entry& entry) try {
  const KernelSource source = KernelSource::parse(entry.key.kernel);
  std::vector<SizeValues> calls = entry.record.history.timed_at;
  if (calls.empty()) calls.emplace_back();
  Work mean = {1, 1};
  for (SizeValues& sizes : calls) {
    sizes.insert(entry.key.sizes.begin(), entry.key.sizes.end());
    for (const auto& [name, part] : entry.key.ranges) sizes.emplace(name, part.up_to);
    const Work work = count_work(source.instantiate(sizes));
    const double weight = 1 / static_cast<double>(calls.size());
    mean.operations *= std::pow(work.operations, weight);
    mean.bytes *= std::pow(work.bytes, weight);
  }
  return mean;
} catch (const Error&) {
  return {};
}

std::string describe_machine(const std::string& target, int threads) {
  return target.starts_with("cpu") ? fmt::format("{}, {}", target, counted(threads, "thread"))
                                   : target;
}

Markup bar(double share) {
  return markup(R"(<td class="track"><div class="bar" style="width:{:.1f}%"></div></td>)",
                100 * share);
}

void draw_roofs(Chart& chart, const Peaks& peaks) {
  const double top = peaks.flops / 1e9;
  const auto slope = [&](double bytes, std::string_view style, std::string_view source) {
    const double rate = bytes / 1e9;
    const double from = std::max(chart.least().x, chart.least().y / rate);
    chart.line({{{from, from * rate}, {top / rate, top}, {chart.most().x, top}}}, style);
    const double at = std::pow(from, 0.3) * std::pow(top / rate, 0.7);
    chart.label({at, at * rate}, fmt::format("{} {:.0f} GB/s", source, rate));
  };
  if (peaks.cache > peaks.memory) slope(peaks.cache, "other", "L2");
  slope(peaks.memory, "roof", "memory");
  chart.label({chart.most().x, top * 1.15}, fmt::format("{:.0f} GFLOP/s", top));
}

Markup roofline(const std::vector<const Item*>& items, const std::optional<Peaks>& peaks) {
  Chart::Scale x = {"operations for each byte of the inputs and outputs", 0.1, 100, true};
  Chart::Scale y = {"GFLOP/s", 1, peaks ? 1.5 * peaks->flops / 1e9 : 10, true};
  std::vector<std::pair<const Item*, Point>> dots;
  for (const Item* item : items) {
    if (!item->work || item->work->operations <= 0 || item->work->bytes <= 0) continue;
    const Point at = {item->work->operations / item->work->bytes, item->giga(&Work::operations)};
    dots.emplace_back(item, at);
    x = {x.title, std::min(x.lo, at.x), std::max(x.hi, at.x), true};
    y = {y.title, std::min(y.lo, at.y), std::max(y.hi, at.y), true};
  }
  Chart chart(1000, 420, x, y);
  if (peaks) draw_roofs(chart, *peaks);
  for (const auto& [item, at] : dots) {
    chart.dot(at, item->number, fmt::format("{}: {:.1f} GFLOP/s", item->title, at.y),
              item->anchor());
  }
  return chart.finish("roofline");
}

Markup machine_section(const std::string& name, const std::vector<const Item*>& items,
                       const std::optional<Peaks>& peaks) {
  Markup rows;
  for (const Item* item : items) {
    const Record& record = item->record;
    rows += markup(
        R"(<tr><td>{}<td class="text"><a href="#{}">{}</a><td>{}<td>{:.2f}x<td>{:.1f}<td>{:.1f})",
        item->number, item->anchor(), item->title, format_time(record.best_us),
        record.default_us / record.best_us, item->giga(&Work::operations),
        item->giga(&Work::bytes));
  }
  return markup(
      R"(<h3>{}</h3><p>{} A kernel that only copies has no dot.</p>{}<table><tr><th><th class="text">kernel)"
      "<th>time<th>gain<th>GFLOP/s<th>GB/s{}</table>\n",
      name,
      peaks
          ? "The roofs were measured for this page. A kernel can be above them if its data is in a "
            "cache, if it has narrower types, or if it saves operations."
          : "This page was written on another machine, so it has no roofs.",
      roofline(items, peaks), rows);
}

Markup model_section(const ModelProfile& model, const std::vector<Item>& items) {
  std::vector<ModelProfile::Kernel> kernels = model.kernels;
  std::ranges::stable_sort(kernels, std::greater(), &ModelProfile::Kernel::seconds);
  double total = 0;
  for (const ModelProfile::Kernel& kernel : kernels) total += kernel.seconds;
  Markup rows;
  for (const ModelProfile::Kernel& kernel : total > 0 ? kernels : decltype(kernels)()) {
    const auto item =
        std::ranges::find_if(items, [&](const Item& i) { return i.key == kernel.key; });
    rows += markup(R"(<tr><td class="text">{}<td>{}<td>{}<td>{:.1f}%{})",
                   item == items.end()
                       ? markup("{}", kernel.label)
                       : markup(R"(<a href="#{}">{}</a>)", item->anchor(), kernel.label),
                   kernel.count, format_time(kernel.seconds * 1e6), 100 * kernel.seconds / total,
                   bar(kernel.seconds / kernels[0].seconds));
  }
  return markup(R"(<h3>{} {}</h3><p>{} a call, from {} untuned; {}.</p>)"
                R"(<table><tr><th class="text">kernel<th>runs<th>time<th>share<th>{}</table>)"
                "\n",
                model.name, describe_sizes({.sizes = model.sizes}), format_time(model.best_us),
                format_time(model.default_us), describe_machine(model.target, model.threads), rows);
}

Markup progress_chart(const Record& record) {
  std::vector<History::Point> progress = record.history.progress;
  if (progress.empty()) progress = {{0, record.default_us}, {record.seconds, record.best_us}};
  const double slowest =
      std::max(std::ranges::max(progress, {}, &History::Point::best_us).best_us, record.default_us);
  const double unit = slowest >= 1000 ? 1000 : 1;
  Chart chart(560, 220, {"seconds of tuning", 0, std::max(progress.back().seconds, 0.1)},
              {unit == 1 ? "best time, µs" : "best time, ms", 0, 1.15 * slowest / unit});
  const double usual = record.default_us / unit;
  chart.line({{{0, usual}, {chart.most().x, usual}}}, "other");
  chart.label({chart.most().x, usual}, "default");
  std::vector<Point> steps;
  for (const auto [seconds, best_us] : progress) {
    if (!steps.empty()) steps.push_back({seconds, steps.back().y});
    steps.push_back({seconds, best_us / unit});
  }
  chart.line(steps, "best");
  return chart.finish("best time against tuning time");
}

Markup rejections(const std::map<std::string, int>& rejected) {
  if (rejected.empty()) return markup("<p>No candidate was rejected.</p>");
  std::vector<std::pair<std::string, int>> reasons(rejected.begin(), rejected.end());
  std::ranges::stable_sort(reasons, std::greater(), &std::pair<std::string, int>::second);
  Markup rows;
  for (const auto& [reason, count] : reasons)
    rows += markup(R"(<tr><td class="text">{}<td>{})", reason, count);
  return markup(R"(<table><tr><th class="text">rejected because<th>candidates{}</table>)", rows);
}

Markup kernel_section(const Item& item) {
  const Record& record = item.record;
  return markup(
      R"(<section id="{}"><h3>{}. {}</h3><p>{}, from {} untuned, after {} in {:.1f} s; {}; stored {} UTC{}.</p>)"
      R"(<div class="beside">{}{}</div><details><summary>The schedule</summary><pre class="schedule">{}</pre>)"
      "</details><details><summary>The kernel</summary><pre>{}</pre></details></section>\n",
      item.anchor(), item.number, item.title, format_time(record.best_us),
      format_time(record.default_us), counted(record.trials, "trial"), record.seconds,
      describe_machine(item.key.target, item.key.threads), record.stored_at,
      record.checked ? "" : "; imported, and not checked", progress_chart(record),
      rejections(record.history.rejected), record.trace.to_python(), item.key.kernel);
}

}  // namespace

std::string render_page(const Contents& contents) {
  size_t number = 0;
  const std::vector<Item> items = mapped(contents.kernels, [&](const TunedKernel& kernel) {
    const Entry& entry = kernel.entry;
    return Item{++number, kernel.name + " " + describe_sizes(entry.key), entry.key, entry.record,
                work_of(entry)};
  });

  Markup body = markup("<h1>Tuning report</h1><p>{}{} and {}, from {}.</p>\n",
                       contents.is_cut ? "The latest " : "", counted(items.size(), "kernel"),
                       counted(contents.models.size(), "model"), contents.source);
  if (!contents.models.empty()) body += markup("<h2>Models</h2>");
  for (const ModelProfile& model : contents.models) body += model_section(model, items);
  if (!items.empty()) body += markup("<h2>Roofline</h2>");
  for (const auto& [machine, peaks] : contents.peaks) {
    std::vector<const Item*> own;
    for (const Item& item : items) {
      if (std::pair(item.key.target, item.key.threads) == machine) own.push_back(&item);
    }
    body += machine_section(describe_machine(machine.first, machine.second), own, peaks);
  }
  if (!items.empty()) body += markup("<h2>Searches</h2>");
  for (const Item& item : items) body += kernel_section(item);

  return markup(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Tuning report</title>
<style>{}</style>
{}</html>
)",
                markup(kStyleSheet), body)
      .text();
}

}  // namespace tw::report
