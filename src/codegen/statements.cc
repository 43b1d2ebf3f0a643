#include <array>
#include <optional>

#include "analysis/find.h"
#include "codegen/entries.h"
#include "codegen/expressions.h"
#include "codegen/operators.h"
#include "ir/intrinsic.h"

namespace tw::cpu {
namespace {

DType stored_as(DType type) { return type == DType::boolean ? DType::u8 : type; }

/// Those that the thread which runs `s` uses outside any team, or null.
const TileRegisters* tiles_used_by(const Stmt& s) {
  if (!s.defined() || s.as<Team>() != nullptr) return nullptr;
  if (const auto* step = s.as<TileStep>()) return step->intrinsic->tiles;
  const TileRegisters* found = nullptr;
  each_child(s,
             [&](const Stmt& child) { found = found != nullptr ? found : tiles_used_by(child); });
  return found;
}

/// A thread that kept its tile registers would have them saved at every switch and signal.
SsaBuilder::FunctionOptions options_for(const Stmt& body, bool exported, bool streams) {
  const TileRegisters* tiles = tiles_used_by(body);
  return {exported, streams, tiles != nullptr ? tiles->release : std::string_view()};
}

/// Emits the statements of one function: an entry or a task.
class StmtEmitter {
 public:
  StmtEmitter(SsaBuilder& builder, FunctionScope& scope, std::vector<std::string>& checks,
              bool streams)
      : builder_(builder), scope_(scope), checks_(checks), streams_(streams) {}

  void bind_arguments(const Func& func, SsaValue tensors, SsaValue sizes) {
    for (int64_t i = 0; const Param& param : func.params) {
      bind(param.buffer, read(Address{tensors, DType::pointer}.at(i++, true)));
    }
    // `prepare` is given no sizes, but as it uses none, these loads do not survive in it.
    for (int64_t i = 0; const Size& size : func.sizes) {
      scope_.bind(*size.var, read(Address{sizes, DType::index}.at(i++, true)));
    }
  }

  void reserve_arenas(const Func& func) {
    if (is_const(func.call_arena_bytes, 0) && is_const(func.worker_arena_bytes, 0)) return;
    builder_.call_or_fail("tw_reserve", {{scope_.context(), value_of(func.call_arena_bytes),
                                          value_of(func.worker_arena_bytes)}});
  }

  void emit_body(const Stmt& body) {
    tiles_ = tiles_used_by(body);
    configure_tiles();
    emit(body);
  }

 private:
  void emit(const Stmt& s) {
    if (!s.defined()) return;
    if (const auto* node = s.as<Seq>()) {
      for (const Stmt& child : node->stmts) emit(child);
    } else if (const auto* node = s.as<If>()) {
      builder_.branch(
          value_of(node->condition), [&] { emit(node->then_body); },
          [&] { emit(node->else_body); });
    } else if (const auto* node = s.as<Let>()) {
      scope_.bind(*node->var, value_of(node->value));
      emit(node->body);
    } else if (const auto* node = s.as<For>()) {
      loop(*node);
    } else if (const auto* node = s.as<Store>()) {
      store(*node);
    } else if (const auto* node = s.as<Allocate>()) {
      allocate(*node);
    } else if (const auto* node = s.as<Team>()) {
      team(*node);
    } else if (const auto* node = s.as<Prefetch>()) {
      TW_CHECK(node->indices.size() == 1);
      prefetch(scope_.find(node->buffer).start.at(lane_of(value_of(node->indices[0]), 0), false));
    } else if (const auto* node = s.as<TileStep>()) {
      tile_step(*node);
    } else if (const auto* node = s.as<Block>()) {
      internal_error("the block '{}' was not lowered", node->name);
    } else {
      internal_error("a statement for a GPU is in code for the CPU");
    }
  }

  SsaValue value_of(const Expr& e) { return ExprEmitter(builder_, scope_, checks_).emit(e); }

  void bind(const Buffer& buffer, SsaValue pointer, int64_t private_elements = 0) {
    scope_.bind(buffer,
                {{pointer, stored_as(buffer->dtype), builder_.new_region()}, private_elements});
  }

  void loop(const For& node) {
    const auto run_range = [&](SsaValue begin, SsaValue end) {
      builder_.loop(begin, end, [&](SsaValue counter) {
        scope_.bind(*node.var, counter);
        emit(node.body);
      });
    };
    if (node.kind != LoopKind::parallel) {
      TW_CHECK(node.kind == LoopKind::serial);
      run_range(builder_.integer(DType::index, 0), value_of(node.extent));
      return;
    }
    const Address range{builder_.stack_memory(2 * sizeof(int64_t)), DType::index};
    builder_.repeat_while(
        [&] {
          return builder_.call("tw_claim", DType::i32, {{scope_.worker(), range.pointer}}) != 0;
        },
        [&] {
          const SsaValue begin = read(range);
          run_range(begin, read(range.at(1, true)));
        });
  }

  void store(const Store& node) {
    TW_CHECK(node.reducer == Reducer::none);
    ExprEmitter exprs(builder_, scope_, checks_);
    const Storage storage = scope_.find(node.buffer);
    const SsaValue value = emit_cast(storage.start.element, exprs.emit(node.value));
    emit_store(storage, exprs.access(node.indices, value.lanes(), node.mask), value,
               node.streaming);
  }

  void configure_tiles() {
    if (tiles_ == nullptr) return;
    const std::vector<uint8_t>& bytes = tiles_->configuration;
    const SsaValue memory = builder_.stack_memory(std::ssize(bytes));
    write({memory}, from_lanes(static_cast<int>(bytes.size()),
                               [&](int at) { return builder_.integer(DType::u8, bytes[at]); }));
    builder_.perform(tiles_->configure, {{memory}});
  }

  void tile_step(const TileStep& node) {
    std::vector<SsaValue> arguments;
    for (const Expr& tile : node.tiles) {
      TW_CHECK(as_int(tile).has_value());
      arguments.push_back(builder_.integer(DType::u8, *as_int(tile)));
    }
    if (node.first.defined()) {
      const Load& first = *node.first.as<Load>();
      const Address start = scope_.find(first.buffer).start;
      arguments.push_back(start.at(value_of(first.indices[0]), false).pointer);
      arguments.push_back(value_of(node.stride) * size_of(start.element));
    }
    const std::array names = {&tiles_->zero, &tiles_->load, &tiles_->store, &node.intrinsic->llvm};
    builder_.perform(*names.at(node.kind), arguments);
  }

  void allocate(const Allocate& node) {
    if (node.arena.defined()) {
      const Address arena{value_of(node.arena)};
      bind(node.buffer, arena.at(value_of(node.offset), false).pointer);
      // This memory may just have been another buffer's, which is taken not to overlap it.
      builder_.compiler_fence();
      emit(node.body);
      return;
    }
    TW_CHECK(node.buffer->shape.size() == 1);
    const std::optional<int64_t> elements = as_int(node.buffer->shape[0]);
    TW_CHECK(elements.has_value());
    const int64_t bytes = *elements * size_of(node.buffer->dtype);
    const SsaValue memory = builder_.stack_memory(bytes);
    bind(node.buffer, memory, *elements);
    builder_.with_lifetime(memory, bytes, [&] { emit(node.body); });
  }

  void team(const Team& node) {
    std::optional<FunctionScope> inner;
    const SsaValue task = builder_.function(
        "task", options_for(node.body, false, streams_), [&](std::span<const SsaValue> given) {
          inner.emplace(scope_, given[0], given[1], given[2]);
          StmtEmitter(builder_, *inner, checks_, streams_).emit_body(node.body);
        });
    TW_CHECK(inner.has_value());
    if (streams_) builder_.memory_fence();
    builder_.call_or_fail("tw_parallel", {{scope_.context(), task, inner->pack_captures(),
                                           value_of(node.iterations)}});
    // This thread has run the task too, which releases them.
    if (tiles_used_by(node.body) != nullptr) configure_tiles();
  }

  SsaBuilder& builder_;
  FunctionScope& scope_;
  std::vector<std::string>& checks_;
  bool streams_;
  const TileRegisters* tiles_ = nullptr;
};

}  // namespace

void emit_entry(SsaBuilder& builder, std::string_view name, const Func& func,
                std::vector<std::string>& checks) {
  const bool streams = func.body.defined() && any_node<Store>(func.body, [](const Store& store) {
                         return store.streaming;
                       });
  builder.function(name, options_for(func.body, true, streams),
                   [&](std::span<const SsaValue> given) {
                     FunctionScope scope(given[0]);
                     StmtEmitter emitter(builder, scope, checks, streams);
                     emitter.bind_arguments(func, given[1], given[2]);
                     emitter.reserve_arenas(func);
                     emitter.emit_body(func.body);
                   });
}

}  // namespace tw::cpu
